"""Reading and writing scans, whatever their format."""
