"""The engine: claims a run, replays its workflow from the journal, and runs new steps until it must wait.

Each kind of durable call is a loop over its step's folded state: look at where the step stands, append
the one next thing, look again. So a first try and a resume after any crash are the same code.
"""
