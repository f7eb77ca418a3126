"""One picture that shows a whole scan with its mask, or before and after its translation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from scanbridge.report.lettering import LETTERS, OPPOSITE, beside, legend, stacked, text_block, write_on
from scanbridge.report.pictures import fullest_slice
from scanbridge.report.views import View

SLICES, COLUMNS = 12, 4
TILE, ACROSS, SINGLE = (256, 256), (384, 386), (700, 700)  # pixels for a slice, a view across, and a lone picture
LEAST_WIDTH = 600  # for the text above a narrow picture
TRANSLATED_SLICES = 4
WARNING = "#ff9a8a"


def flags_of(row: Mapping[str, Any]) -> list[str]:
    """Why a case of a review list should be checked. Lists of earlier releases only say whether it is unfamiliar."""
    return list(row.get("flags") or ["unlike the scans that the model knows"] * bool(row.get("unfamiliar")))


def spread(indices: np.ndarray, count: int) -> np.ndarray:
    """The middles of `count` equal parts, or all if there are no more than that."""
    if len(indices) <= count:
        return indices
    return np.asarray(indices[((np.arange(count) + 0.5) * len(indices) / count).astype(int)])


def preview_slices(mask: np.ndarray) -> list[int]:
    """Half of them span the scan, so that a missed structure shows. The others go where the mask is."""
    everywhere = np.arange(len(mask))
    chosen = spread(everywhere, SLICES // 2)
    for wanted in (np.flatnonzero(mask.any(axis=(1, 2))), everywhere):
        while len(chosen) < SLICES and len(left := np.setdiff1d(wanted, chosen)):
            chosen = np.append(chosen, left[np.abs(left[:, None] - chosen).min(axis=1).argmax()])  # the widest gap
    return sorted(int(index) for index in chosen)


def mask_preview(
    views: Sequence[View], colours: dict[str, str], channels: Sequence[str], heading: str, flags: Sequence[str] = ()
) -> Image.Image:
    """The views hold one mask. Each of several channels gets pictures of its own, under its name."""
    parts = [_with_mask(views, list(colours.values()), channel) for channel in range(len(views[0].windows))]
    width = max(parts[0].width, LEAST_WIDTH)
    lines = [text_block(heading, width, 18)]
    lines += [text_block(f"Check: {'; '.join(flags)}", width, colour=WARNING)] if flags else []
    lines.append(legend(colours, width))
    for name, part in zip(channels, parts, strict=False):
        lines += [text_block(f"Channel: {name}", width), part] if len(parts) > 1 else [part]
    return stacked(lines)


def _with_mask(views: Sequence[View], colours: Sequence[str], channel: int) -> Image.Image:
    own, *others = views
    ((title, mask),) = own.masks.items()
    if len(own) == 1:
        return beside([own.picture(0, SINGLE, shown, colours, channel) for shown in (None, title)])
    indices = preview_slices(mask)[:: -1 if own.name == "axial" else 1]  # from the head down
    tiles = [own.picture(index, TILE, title, colours, channel) for index in indices]
    for index, tile in zip(indices, tiles, strict=True):
        write_on(tile, (3, 2), f"{index + 1} of {len(own)}", "la")
    grid = stacked([beside(tiles[start : start + COLUMNS]) for start in range(0, len(tiles), COLUMNS)])
    across = [view.picture(fullest_slice(view.masks[title]), ACROSS, title, colours, channel) for view in others]
    for view, picture in zip(others, across, strict=True):
        _mark_slices(picture, view, own, indices)
        write_on(picture, (3, 2), view.name, "la")
    return beside([stacked(across), grid]) if across else grid


def _mark_slices(picture: Image.Image, view: View, own: View, indices: Sequence[int]) -> None:
    """Ticks at the edge of a view across the slices, where those that are shown lie."""
    axis, is_reversed = 1, False  # as in the view en face
    if view.codes and own.codes:
        is_reversed = own.codes[0] not in view.codes
        axis = view.codes.index(own.codes[0].translate(OPPOSITE) if is_reversed else own.codes[0])
    draw, (width, height) = ImageDraw.Draw(picture), picture.size
    for index in indices:
        share = 1 - (index + 0.5) / len(own) if is_reversed else (index + 0.5) / len(own)
        x, y = share * width, share * height
        draw.line((width - 27, y, width - 20, y) if axis == 1 else (x, height - 27, x, height - 20), LETTERS)


def translation_preview(before: Sequence[View], after: Sequence[View], case: str, names: Sequence[str]) -> Image.Image:
    """The same slices of a scan and of its translation. `names` are those of their two domains."""
    titles = [f"Before: {names[0]}", f"After: translated to {names[1]}"]
    rows = [_bare(views) for views in (before, after)]
    parts = [stacked([text_block(title, row.width), row]) for title, row in zip(titles, rows, strict=True)]
    body = beside(parts) if len(before[0]) == 1 else stacked(parts)
    return stacked([text_block(case, max(body.width, LEAST_WIDTH), 18), body])


def _bare(views: Sequence[View]) -> Image.Image:
    own = views[0]
    if len(own) == 1:
        return own.picture(0, SINGLE)
    indices = spread(np.arange(len(own)), TRANSLATED_SLICES)[:: -1 if own.name == "axial" else 1]
    shown = [(view, len(view) // 2, view.name) for view in views[1:2]]
    shown += [(own, index, f"{index + 1} of {len(own)}") for index in indices]
    tiles = [view.picture(index, (320, TILE[1])) for view, index, _ in shown]
    for (_, _, caption), tile in zip(shown, tiles, strict=True):
        write_on(tile, (3, 2), caption, "la")
    return beside(tiles)


def save_preview(preview: Image.Image, path: Path) -> None:
    preview.save(path, compress_level=1)  # three times as fast as the default, for a slightly larger file
