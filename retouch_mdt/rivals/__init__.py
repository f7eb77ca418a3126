"""The translators that MDT-Net is compared with. Each module holds one method's networks and its trainer."""
