"""Policies: data that says which proposals are held, and who may release them."""
