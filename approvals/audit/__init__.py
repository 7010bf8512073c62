"""The audit trail: all journals read as one."""
