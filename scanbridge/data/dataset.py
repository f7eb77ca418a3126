"""What a data folder holds, before any voxel is read."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

Part = Literal["train", "test"]


def structure_key(name: str) -> str:
    """The form in which structure names are compared: `Left_Kidney` is `left kidney`."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", name)).casefold()


@dataclass(frozen=True)
class Structure:
    """A labelled structure. Masks are written with `values[0]`; any other value is read as the same structure."""

    name: str
    values: tuple[int, ...]
    default: bool = True  # whether it is segmented when the user lists no structures


def numbered(values: Iterable[int]) -> tuple[Structure, ...]:
    """Structures for label values that have no names."""
    return tuple(Structure(f"label {value}", (int(value),)) for value in sorted(values) if value)


@dataclass(frozen=True)
class Case:
    """One scan, with its label if it has one.

    Attributes:
        original: for a translation, the content hash of the image that it was made from.
        patient: the same text for all the cases of one patient in a domain.
    """

    name: str
    image: Path
    label: Path | None = None
    part: Part = "train"
    original: str | None = None
    patient: str | None = None


@dataclass(frozen=True)
class Domain:
    """The scans of one modality or vendor.

    Attributes:
        structures: the label table, empty where the layout has none.
        usual_test_cases: the hold-out that the field uses for this layout.
        stray_labels: label files that no image pairs with.
        is_oct: whether the layout or its dataset.json says that the scans are OCT.
        translated: for the output of `translate`, the domains that it was translated from and to.
    """

    name: str
    folder: Path
    layout: str
    cases: tuple[Case, ...]
    structures: tuple[Structure, ...] = ()
    usual_test_cases: tuple[str, ...] = ()
    stray_labels: tuple[Path, ...] = ()
    is_oct: bool = False
    translated: tuple[str, str] | None = None

    def part(self, part: Part) -> list[Case]:
        return [case for case in self.cases if case.part == part]
