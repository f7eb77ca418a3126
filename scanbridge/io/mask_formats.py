"""The further forms in which `segment --format` gives a mask. Each goes into a subfolder of its name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from scanbridge.common.errors import UserError, suggestion
from scanbridge.common.extras import require_extra
from scanbridge.common.files import file_name
from scanbridge.io.dicom.result_sources import source_of
from scanbridge.io.dicom.results import write_rtstruct, write_seg
from scanbridge.io.formats import is_picture, stem_of, suffix_of, visible_entries
from scanbridge.io.scan import Scan
from scanbridge.io.writing import output_path, write_like

DICOM_WRITERS = {"dicom-seg": write_seg, "rtstruct": write_rtstruct}
MASK_FORMATS = (*DICOM_WRITERS, "separate")


def require_format(format: str, images: Sequence[Path]) -> None:
    """Refuse unless the masks of all these scans can be written in that format."""
    if format not in MASK_FORMATS:
        raise UserError(f"--format: there is no format {format!r}. {suggestion(str(format), MASK_FORMATS)}")
    if format in DICOM_WRITERS:
        require_extra("dicom", f"--format {format}")
        for image in images:
            source_of(image)


def format_paths(folder: Path, format: str, case: str, names: Mapping[int, str], image: Path) -> list[Path]:
    """A case's files below `folder`. `names` has one for each of a mask's values."""
    if format in DICOM_WRITERS:
        return [folder / format / f"{case}.dcm"]
    stems = {value: file_name(name.replace(" ", "_")) for value, name in names.items()}
    counts = Counter(stem.casefold() for stem in stems.values())
    unique = (stem if counts[stem.casefold()] == 1 else f"{stem}_{value}" for value, stem in stems.items())
    return [output_path(folder / format / case, stem, image) for stem in unique]


def cases_in_formats(folder: Path) -> dict[str, Path]:
    """The file or folder of each case that has one below `folder`."""
    subfolders = filter(Path.is_dir, (folder / format for format in MASK_FORMATS))
    entries = (entry for subfolder in subfolders for entry in visible_entries(subfolder))
    return {stem_of(entry): entry for entry in entries if entry.is_file() or any(map(suffix_of, entry.glob("*")))}


def write_format(folder: Path, format: str, case: str, names: Mapping[int, str], image: Path, mask: Scan) -> None:
    """Write the files that `format_paths` names. An empty mask gets no RTSTRUCT."""
    paths = format_paths(folder, format, case, names, image)
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    if format in DICOM_WRITERS:
        DICOM_WRITERS[format](mask, names, image, paths[0])
        return
    inside = np.uint8(255 if is_picture(image) else 1)  # in a picture, a 1 would look black
    for value, path in zip(names, paths, strict=True):
        write_like(replace(mask, voxels=(mask.voxels == value) * inside), image, path)
