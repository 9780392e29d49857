"""Fitting, and what a fit knows about itself."""
