"""The search for the highest maximum, and its starting values."""
