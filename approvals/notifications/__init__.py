"""Notifications: the channels that admins set up, the outbox, and its delivery."""
