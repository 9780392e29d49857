"""The law of the states and the rows that come after the data."""
