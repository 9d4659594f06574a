"""Random programs, the oracles that check them, and the shrinking of those that fail."""
