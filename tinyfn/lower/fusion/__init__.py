"""Decides which operations run together, and so which values are stored in memory."""
