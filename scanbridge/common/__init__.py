"""Small helpers for every layer. They know nothing of scans or models."""
