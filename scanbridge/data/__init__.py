"""Data folders: their layouts, structures and splits, and the batches drawn from them."""
