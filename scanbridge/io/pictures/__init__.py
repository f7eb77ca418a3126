"""Pictures and stacks of them, as scans and as masks."""
