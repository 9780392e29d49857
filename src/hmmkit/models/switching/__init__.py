"""Linear systems among which a Markov chain switches. K counts the regimes; the rest is named as in `kalman`."""
