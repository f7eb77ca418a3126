"""A case in the report: the same slices bare, with each model's mask, and with its labels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from scanbridge.report.pictures import fullest_slice, picture_url
from scanbridge.report.views import View

LABELS = "Labels"
PANEL = (400, 400)
MOST_COLUMNS = 5


def case_panels(views: Sequence[View], colours: Sequence[str], channels: Sequence[str]) -> list[dict[str, str]]:
    """Rows of data URLs by their captions, for the model's own view and the first across it."""
    rows = []
    for view in views[:2]:
        index, suffix = _telling_slice(view), f", {view.name}" * bool(view.name)
        names = [f"Scan ({name})" for name in channels] if len(view.windows) > 1 else ["Scan"]
        bare = {name: view.picture(index, PANEL, channel=channel) for channel, name in enumerate(names)}
        drawn = {
            title + " (hatched: ignored)" * bool(mask[index].min() < 0): view.picture(index, PANEL, title, colours)
            for title, mask in view.masks.items()
        }
        # Many channels go in rows of their own, so that before and after stay side by side.
        for row in [bare | drawn] if len(bare) + len(drawn) <= MOST_COLUMNS else [bare, drawn]:
            rows.append({title + suffix: picture_url(picture) for title, picture in row.items()})
    return rows


def _telling_slice(view: View) -> int:
    """One with much of the structures, and with much of the last model's errors where labels show them."""
    masks = list(view.masks.values())
    if LABELS not in view.masks:
        return fullest_slice(masks[-1] if masks[-1].any() else masks[0])
    mask, labels = masks[-2:]
    # An ignored voxel stays negative, and so is no error.
    return fullest_slice(labels, np.where(labels, labels, mask) * (mask != labels))
