"""Users, their tokens, and what each role may do."""
