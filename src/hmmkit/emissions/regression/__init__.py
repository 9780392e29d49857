"""Families whose parameters follow covariates and earlier rows."""
