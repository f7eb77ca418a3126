"""A case's label on disk: one file or folder, or a file for each structure."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.common.files import digest
from scanbridge.data.labels.bids import bids_names
from scanbridge.io.formats import content_digest
from scanbridge.io.overlaps import merged
from scanbridge.io.reading import read_label
from scanbridge.io.scan import Scan
from scanbridge.io.volumes.segments import segment_names

SAME_REGION = 0.75  # the share of a mask that one other mask must take, for both to be drawings of the same thing
USE_A_LIST = "Say which files to use in a list, which `scanbridge check DATA --list cases.csv` writes for you to edit."


@dataclass(frozen=True)
class StructureFiles:
    """Masks of one structure each. They are read as one label, with the values 1, 2 and so on in their order.

    Attributes:
        names: one for each file. Files of the same name are parts of one structure, and are united.
        is_guess: whether only the files' names say that they are structures, and no list.
    """

    names: tuple[str, ...]
    files: tuple[Path, ...]
    is_guess: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, files: Mapping[str, Path | Sequence[Path]], is_guess: bool = False) -> StructureFiles:
        pairs = sorted(
            (name, file) for name, own in files.items() for file in ([own] if isinstance(own, Path) else own)
        )
        return cls(tuple(name for name, _ in pairs), tuple(file for _, file in pairs), is_guess)

    def __str__(self) -> str:
        """For messages."""
        more = len(self.files) - 1
        return os.fspath(self.files[0]) + f" and {more} more" * bool(more)

    def read(self, image: Scan | None) -> Scan:
        first, sizes = read_label(self.files[0], image), []

        def masks() -> Iterator[np.ndarray]:
            for file in self.files:
                voxels = (first if file == self.files[0] else read_label(file, image or first)).voxels
                drawn = voxels > 0
                if np.any(voxels[drawn] != voxels.max()):
                    raise UserError(
                        f"{file}: holds several values, so it is not one structure's mask. "
                        + f"{USE_A_LIST} " * self.is_guess
                        + "In the list, delete this file's column, or keep only that one and call it `label`."
                    )
                sizes.append(int(np.count_nonzero(drawn)))
                yield drawn

        label = replace(first, voxels=merged(masks()).astype(np.int32))
        if self.is_guess:
            self._require_different_regions(label, sizes)
        return label

    def _require_different_regions(self, label: Scan, sizes: list[int]) -> None:
        """Two raters' masks may be named like two structures, as `p1_anna` and `p1_ben` are."""
        kept = np.bincount(label.voxels.ravel(order="K"), minlength=len(sizes) + 1)[1:]
        for file, size, own in zip(self.files, sizes, kept, strict=True):
            if size - own > SAME_REGION * size:
                takers = np.bincount(label.voxels[read_label(file, label).voxels > 0])
                if takers.max() > SAME_REGION * size:
                    other = self.files[takers.argmax() - 1]
                    raise UserError(
                        f"{file}: marks nearly the same region as {other}, so the two may be drawings of one "
                        f"structure. {USE_A_LIST}"
                    )


@dataclass(frozen=True)
class TabledFile:
    """A label map with a BIDS table of its own. Another subject's may number the same structures differently."""

    file: Path
    table: Path

    def __str__(self) -> str:
        """For messages."""
        return os.fspath(self.file)


Label = Path | StructureFiles | TabledFile


def read_label_files(label: Label, image: Scan | None = None) -> Scan:
    """As `read_label`, for any kind."""
    return label.read(image) if isinstance(label, StructureFiles) else read_label(files_in(label)[0], image)


def own_names(label: Label) -> dict[int, str]:
    """The names that a label itself gives its values, if any."""
    if isinstance(label, TabledFile):
        return bids_names(label.table)
    return dict(enumerate(label.names, start=1)) if isinstance(label, StructureFiles) else segment_names(label)


def files_in(label: Label | None) -> tuple[Path, ...]:
    if isinstance(label, TabledFile):
        return (label.file,)
    return label.files if isinstance(label, StructureFiles) else (Path(label),) if label else ()


def label_digest(label: Label) -> str:
    """A hash of all its files, and of which structure each one is."""
    if isinstance(label, StructureFiles):
        return digest([label.names, [content_digest(file) for file in label.files]])
    if isinstance(label, TabledFile):
        return digest([sorted(own_names(label).items()), content_digest(label.file)])
    return content_digest(Path(label))
