"""Label on one scanner, segment on another.

The subpackages are imported on demand, because importing MONAI takes seconds.
"""

__version__ = "0.1.0"
