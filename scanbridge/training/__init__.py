"""The trainer base, supervised training, and the handlers that every trainer uses."""
