"""Parts and their parameters: domains, constraints, priors and the unconstrained vector."""
