"""Sequential Monte Carlo for models given as vectorised functions."""
