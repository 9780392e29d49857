"""Complete models and their queries."""
