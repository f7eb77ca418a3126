"""DICOM: series as volumes, and SEG and RTSTRUCT as labels and as results."""
