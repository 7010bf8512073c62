"""Speed and size, measured on private servers. Run them with `scripts/bench [NAME...]`.

`workloads` says what is measured, of any system in `systems`. Any other module here is a benchmark of its own.
"""
