"""Words from an open vocabulary."""
