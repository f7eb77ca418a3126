"""Masks that come slice by slice without any geometry: a folder of pictures, or the pages of a TIFF.

Slices are exported head first as often as feet first, so an order counts only where every reading of it agrees.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from scanbridge.common.errors import UserError
from scanbridge.common.wording import times
from scanbridge.io.dicom.source_slices import from_source_slices
from scanbridge.io.formats import is_picture, stem_of, visible_entries
from scanbridge.io.scan import Scan, SourceSlice

CLEARLY_BETTER = 2  # times the contrast along a mask's outline
SAMPLED_SLICES = 8
AS_A_VOLUME = "save the label as NIfTI on its scan's grid"


def pictures_in(folder: Path) -> list[Path]:
    return list(filter(is_picture, visible_entries(folder))) if folder.is_dir() else []


def stacked(masks: Sequence[np.ndarray], files: Sequence[Path], image: Scan, path: Path) -> np.ndarray:
    """Masks indexed (x, y) as a volume on the grid of `image`. `files` has one for each, or none for a TIFF's pages."""
    shape = image.slices[0].shape if image.slices else image.shape[:2]
    for mask, file in zip(masks, files or [path] * len(masks), strict=True):
        if mask.shape != shape:
            raise UserError(
                f"{file}: has {times(mask.shape)} pixels, and its scan's slices {times(shape)}. Match them."
            )
    count, stems = len(image.slices) or image.shape[2], [stem_of(file) for file in files]
    numbers = _numbers(stems) if files else list(range(len(masks)))
    in_order = _ranks(numbers) if len(numbers) == count and max(numbers) - min(numbers) == count - 1 else []
    places = in_order
    if image.slices:
        places = _by_name(stems, image.slices) or _by_number(numbers if files else [], in_order, image.slices)
    if not places:
        raise _unmatched(path, len(masks), count, image.slices if files else ())
    by_place = dict(zip(places, masks, strict=True))
    slices = [by_place.get(place, np.zeros_like(masks[0])) for place in range(count)]
    if image.slices:
        return from_source_slices(slices, image)
    voxels = np.stack(slices, axis=-1)
    _require_upright(voxels, image, path)
    return voxels


def _numbers(stems: Sequence[str]) -> list[int]:
    """The one number that tells names apart, or nothing."""
    found = [re.findall(r"\d+", stem) for stem in stems]
    if len(set(map(len, found))) > 1:
        return []
    varying = [list(map(int, column)) for column in zip(*found, strict=True) if len(set(column)) > 1]
    return varying[0] if len(varying) == 1 and len(set(varying[0])) == len(stems) else []


def _ranks(numbers: Sequence[int]) -> list[int]:
    return list(np.argsort(np.argsort(numbers)).tolist())


def _places(wanted: Sequence[object], keys: Sequence[object]) -> list[int]:
    """Where each of `wanted` is among `keys`. Nothing unless each has a place of its own."""
    index = {key: place for place, key in enumerate(keys)}
    places = [index[key] for key in wanted if key in index]
    return places if len(index) == len(keys) and len(set(places)) == len(wanted) else []


def _by_name(stems: Sequence[str], slices: Sequence[SourceSlice]) -> list[int]:
    """A picture is named like its slice's file or UID, perhaps with one more word, as in `IM7_mask.png`."""
    without_last = [re.sub(r"[\W_][^\W\d_]+$", "", stem) for stem in stems]
    without_first = [re.sub(r"^[^\W\d_]+[\W_](?!\d+$)", "", stem) for stem in stems]  # `mask_7` has only a number
    names = [(source.file.name, stem_of(source.file), source.file.stem, source.uid) for source in slices]
    matches = (
        _places(form, keys) for form in (stems, without_last, without_first) for keys in zip(*names, strict=True)
    )
    return next(filter(None, matches), [])


def _by_number(numbers: Sequence[int], in_order: list[int], slices: Sequence[SourceSlice]) -> list[int]:
    """A picture has the number in its slice's file name, or its InstanceNumber. Else all orders must be the same."""
    of_files, of_headers = _numbers([stem_of(source.file) for source in slices]), [source.number for source in slices]
    by_file, by_header = _places(numbers, of_files), _places(numbers, of_headers)
    if by_file and by_header:
        return by_file if by_file == by_header else []
    if by_file or len(by_header) == len(slices):  # some of the InstanceNumbers might as well be counted from 0
        return by_file or by_header
    return in_order if all(order == sorted(order) for order in (of_files, of_headers)) else []


def _unmatched(path: Path, masks: int, count: int, slices: Sequence[SourceSlice]) -> UserError:
    if len({source.file for source in slices}) > 1:
        remedy = f"Name each picture like its slice's file, as in {stem_of(slices[0].file)}.png, or {AS_A_VOLUME}."
    else:
        remedy = f"Give one for each slice, numbered in a row, or {AS_A_VOLUME}."
        remedy = remedy if masks != count else f"To settle it, {AS_A_VOLUME}."
    return UserError(
        f"{path}: it is not certain which of its scan's {count} slices its {masks} masks belong to. {remedy}"
    )


def _require_upright(voxels: np.ndarray, image: Scan, path: Path) -> None:
    """Programs disagree on which way a volume's slices go into pictures. A wrong way shows at the mask's outline."""
    drawn = np.flatnonzero(voxels.any(axis=(0, 1)))
    sample = drawn[:: 1 + len(drawn) // SAMPLED_SLICES]
    if not sample.size:
        return
    outlines = ndimage.morphological_gradient(voxels[..., sample], (3, 3, 1)) > 0
    contrasts = []
    for slices in (sample, -1 - sample) if outlines.any() else ():
        edges = ndimage.morphological_gradient(image.voxels[0][..., slices].astype(np.float32), (3, 3, 1))
        for turned, x, y in itertools.product((outlines, outlines.swapaxes(0, 1)), (1, -1), (1, -1)):
            # The lower quartile, since a misplaced outline may well follow the skin for a stretch.
            contrasts += [np.percentile(edges[turned[::x, ::y]], 25)] if turned.shape == edges.shape else []
    if contrasts and max(contrasts) > CLEARLY_BETTER * contrasts[0]:
        raise UserError(
            f"{path}: its masks fit their scan far better when they are mirrored, turned or in reverse order. "
            f"Export them with x across and y down, first slice first, or {AS_A_VOLUME}."
        )
