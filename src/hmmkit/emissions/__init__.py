"""Families: the law of a row given its state."""
