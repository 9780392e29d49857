"""Drawing from the posterior, and what can be asked of the draws."""
