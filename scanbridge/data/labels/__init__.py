"""A case's label, the names of its values, and how those fit a model's structures."""
