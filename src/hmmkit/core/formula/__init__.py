"""Formulas: from a table's columns to a design matrix."""
