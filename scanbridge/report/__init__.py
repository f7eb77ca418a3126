"""Pictures and pages, made from the values that they are given."""
