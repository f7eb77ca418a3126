"""The MONAI bundles, installed as `scanbridge.bundles`."""
