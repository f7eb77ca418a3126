"""Voxel sizes and fields of view that look like a header's mistake."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scanbridge.common.wording import plain, times

LONGEST_BODY = 3000.0  # millimetres
# How many times wider or narrower than its folder's usual view a scan may be, before it gets a warning or is refused.
UNUSUAL, WRONG = 2.5, 8.0
UNLIKE_DOMAINS = 4.0  # a whole chest beside a heart is about 2


class ScanSize(NamedTuple):
    shape: tuple[int, ...]
    spacing: np.ndarray
    is_picture: bool

    @property
    def view(self) -> np.ndarray:
        return np.asarray(self.spacing * self.shape)

    @property
    def width(self) -> float:
        """The middle one of the view's sides, which few slices or a long sweep do not change."""
        return float(np.median(self.view))


def size_findings(sizes: Mapping[Path, ScanSize]) -> tuple[list[str], list[str]]:
    """The problems and the warnings among one domain's scans."""
    volumes = {path: size for path, size in sizes.items() if not size.is_picture}
    problems: list[str] = []
    warnings: list[str] = []
    if not volumes:
        return problems, warnings
    usual = float(np.median([size.width for size in volumes.values()]))
    unit_spacing = {path for path, size in volumes.items() if np.allclose(size.spacing, 1)}
    for path, size in volumes.items():
        about = (
            f"{path}: its spacing, {times(size.spacing.tolist())} mm, gives a view of {times(size.view.tolist())} mm"
        )
        times_off = max(size.width / usual, usual / size.width)
        if size.width > LONGEST_BODY and path not in unit_spacing:
            problems.append(f"{about}, larger than any patient. Correct its header's voxel size or unit.")
        elif times_off > UNUSUAL:
            text = f"{about}, where most are {plain(usual, 3)} mm wide. Check its header's voxel size and unit."
            (problems if times_off > WRONG else warnings).append(text)
        elif path in unit_spacing and len(unit_spacing) < len(volumes) / 2:
            warnings.append(f"{path}: has a spacing of exactly 1, unlike most. Check that its header was not lost.")
    return problems, warnings


def unlike_domains(domains: Mapping[str, Sequence[ScanSize]]) -> list[str]:
    volumes = {name: sizes for name, sizes in domains.items() if not sizes[0].is_picture}
    widths = sorted((float(np.median([size.width for size in sizes])), name) for name, sizes in volumes.items())
    if not widths or widths[-1][0] <= UNLIKE_DOMAINS * widths[0][0]:
        return []
    (narrow, first), (wide, second) = widths[0], widths[-1]
    sizes = f"{plain(narrow, 3)} mm, and {second}'s {plain(wide, 4)} mm"
    return [f"{first}: its field of view is {sizes}. Check spacings and units."]
