"""What `check` finds in data folders, and what it says of them."""
