"""Functions of a transition matrix or of transition counts."""
