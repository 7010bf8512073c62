"""What can be done to a run from outside it. Each is one transition: guard, entries, table changes."""
