"""Gates: opening them, listing them, and the one outcome that each has."""
