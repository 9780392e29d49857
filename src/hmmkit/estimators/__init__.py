"""Estimators for scikit-learn, which the extra `sklearn` installs."""
