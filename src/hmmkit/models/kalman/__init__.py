"""Linear Gaussian models. Inside this package vectors are rows, n counts the states and p the columns of data."""
