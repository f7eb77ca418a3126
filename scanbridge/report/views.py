"""The directions from which a scan is shown: in the model's own slices, and across them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from scanbridge.io.scan import Scan
from scanbridge.planning.contract import AXCODES, Plane
from scanbridge.report import pictures
from scanbridge.report.lettering import mark_sides
from scanbridge.report.pictures import Window

EN_FACE_DEPTHS = 64  # that are averaged
# The coronal view comes first, since a reversed order of slices and swapped sides both show in it.
ACROSS: dict[Plane, tuple[Plane, Plane]] = {
    "axial": ("coronal", "sagittal"),
    "sagittal": ("coronal", "axial"),
    "coronal": ("axial", "sagittal"),
}


@dataclass(frozen=True)
class View:
    """A scan and its masks, indexed slice, row, column.

    Attributes:
        name: a plane of the body, `en face`, or nothing for B-scans and pictures.
        windows: black and white, for each channel that is shown.
        extent: a slice's width and height, in any unit.
        codes: towards where the three indices grow, if the scan has anatomical axes.
    """

    name: str
    image: Scan
    masks: dict[str, np.ndarray]
    windows: Sequence[Window]
    extent: Sequence[float]
    codes: str | None = None

    def __len__(self) -> int:
        return self.image.shape[0]

    def picture(
        self, index: int, box: Sequence[int], mask: str | None = None, colours: Sequence[str] = (), channel: int = 0
    ) -> Image.Image:
        """One slice, as large as fits in `box`, with the mask of that title."""
        bands, size = pictures.bands_of(self.image, channel)[:, index], pictures.fitted(self.extent, box)
        drawn = None if mask is None else self.masks[mask][index]
        picture = pictures.paint(bands, self.windows[channel], size, drawn, colours)
        if self.codes:
            mark_sides(picture, self.codes[1], self.codes[2])
        return picture


def views_of(
    image: Scan,
    masks: dict[str, Scan],
    plane: Plane | None,
    is_oct: bool,
    windows: Sequence[Window | None],
    is_picture: bool,
) -> list[View]:
    """The model's own view first, then those across it. A channel without a window gets one from its values."""
    shown = [windows[c] or pictures.window_of(pictures.bands_of(image, c)) for c in pictures.shown_channels(image)]

    def view(plane: Plane | None) -> View:
        sliced = pictures.in_slices(image, plane)
        volumes = {title: pictures.in_slices(mask, plane).volume for title, mask in masks.items()}
        to_scale = (sliced.spacing[1:] * sliced.shape[1:])[::-1].tolist()
        extent = pictures.BSCAN_EXTENT if is_oct and not is_picture else to_scale
        return View(plane or "", sliced, volumes, shown, extent, plane and AXCODES[plane])

    own = view(plane)
    if len(own) == 1:
        return [own]
    if plane:
        return [own, *map(view, ACROSS[plane])]
    return [own, _en_face(own)] if is_oct else [own]


def _en_face(bscans: View) -> View:
    """The retina from the front, with a row for each B-scan."""
    step = max(1, bscans.image.shape[1] // EN_FACE_DEPTHS)
    image = replace(bscans.image, voxels=bscans.image.voxels[:, :, ::step].mean(axis=2)[:, None])
    masks = {title: mask.max(axis=1)[None] for title, mask in bscans.masks.items()}
    windows = [pictures.window_of(pictures.bands_of(image, channel)) for channel in pictures.shown_channels(image)]
    return View("en face", image, masks, windows, (1, 1))
