"""Seeded synthetic scans in the layouts of the papers' data sets."""

from __future__ import annotations

from pathlib import Path

PHANTOM_NOTE = "PHANTOM.txt"


def mark_as_phantom(folder: Path) -> None:
    """Leave the note by which people, and the report, tell these scans from patients'."""
    text = "Synthetic scans made by scanbridge. Scores on them say nothing about accuracy on patients.\n"
    (folder / PHANTOM_NOTE).write_text(text, encoding="utf-8")


def is_phantom(folder: Path) -> bool:
    return (folder / PHANTOM_NOTE).is_file()
