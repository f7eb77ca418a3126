"""Data folders: their layouts, structures and splits."""
