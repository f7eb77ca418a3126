"""The plan: everything that a model needs to know besides its weights."""
