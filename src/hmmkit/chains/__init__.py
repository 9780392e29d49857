"""Chains: the law of the hidden path."""
