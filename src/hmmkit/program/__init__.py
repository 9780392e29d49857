"""Models written as ordinary Python functions that make random choices."""
