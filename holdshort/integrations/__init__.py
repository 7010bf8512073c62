"""Ways in for an agent that is written already. Each module needs the extra of its name."""
