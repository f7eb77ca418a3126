"""How well a translation takes on the target's look, and keeps the source's anatomy."""
