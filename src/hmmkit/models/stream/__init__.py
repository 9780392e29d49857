"""Filters for rows that arrive one at a time or in blocks."""
