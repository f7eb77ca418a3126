"""Code that imports nothing else of scanbridge. A standalone bundle holds copies of these files as its `scripts/`."""
