"""Scores of masks against labels, and their tables."""
