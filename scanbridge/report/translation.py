"""A translator's page: its tables, and source, translation, difference and real target side by side."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from PIL import Image

from scanbridge.common.files import write_text
from scanbridge.io.outputs import recorded
from scanbridge.metrics import translation_tables
from scanbridge.report.pictures import picture_url
from scanbridge.report.templating import render

PANEL = (560, 420)  # large enough to show speckle when opened on its own
LARGEST_DIFFERENCE = 0.3


def translation_panels(source: np.ndarray, translation: np.ndarray, real: np.ndarray) -> dict[str, str]:
    """Images run from 0 to 1."""
    difference = colormaps["RdBu_r"](0.5 + (translation - source) / (2 * LARGEST_DIFFERENCE))[..., :3]
    panels = {
        "Source": source,
        "Translation": translation,
        "Difference (red is brighter)": difference,
        "Real target": real,
    }
    return {
        title: picture_url(Image.fromarray((255 * image).round().astype(np.uint8)).resize(PANEL))
        for title, image in panels.items()
    }


def write_translation_report(
    folder: Path,
    metrics: dict[str, Any],
    examples: Sequence[Sequence[tuple[str, dict[str, str]]]],
    is_phantom: bool,
    about: dict[str, Any] | None,
) -> None:
    """`examples` holds each direction's cases with their panels."""
    values = {"metrics": metrics, "examples": examples, "is_phantom": is_phantom, "about": about}
    with recorded(folder, folder / "report.html") as scratch:
        write_text(scratch, render("translation.html", tables=translation_tables, **values))
