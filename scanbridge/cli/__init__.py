"""The `scanbridge` command."""
