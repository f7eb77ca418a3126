"""Volumes in a single file: NIfTI, NRRD and MetaImage."""
