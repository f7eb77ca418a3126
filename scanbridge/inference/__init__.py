"""Segmenting whole scans."""
