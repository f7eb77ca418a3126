"""A run's self-contained HTML page."""
