"""Finding the cases in a folder or a list. `scanbridge.data.layouts` is the way in."""
