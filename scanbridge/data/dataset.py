"""What a data folder holds, as its files' names tell it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from scanbridge.data.labels.files import Label
from scanbridge.io.channels import ONE_CHANNEL, ChannelChoice
from scanbridge.io.reading import read_image
from scanbridge.io.scan import Scan

Part = Literal["train", "test"]
Split = Literal["train", "validation", "test"]


SIDES = {"left": "left", "l": "left", "lt": "left", "right": "right", "r": "right", "rt": "right"}


def structure_key(name: str) -> str:
    """The form in which structure names are compared: `Kidney_L`, `kidney_left` and `LeftKidney` are `left kidney`."""
    words = re.split(r"[\s_,()-]+", unicodedata.normalize("NFC", name).casefold())
    rest = "".join(word for word in words if word not in SIDES)
    side = "".join(SIDES[word] for word in words if word in SIDES)
    if not side and (joined := re.fullmatch("(left|right)(.+)", rest)):
        side, rest = joined.groups()
    return rest + side if rest else "".join(words)


@dataclass(frozen=True)
class Structure:
    """A labelled structure. Masks are written with `values[0]`; any other value is read as the same structure."""

    name: str
    values: tuple[int, ...]
    default: bool = True  # whether it is segmented when the user lists no structures
    former_names: tuple[str, ...] = ()  # what label files call it, where `--rename` has changed that


def numbered(values: Iterable[int]) -> tuple[Structure, ...]:
    """Structures for label values that have no names."""
    return tuple(Structure(f"label {value}", (int(value),)) for value in sorted(values) if value)


@dataclass(frozen=True)
class Case:
    """One scan, with its label if it has one.

    Attributes:
        images: one file or DICOM series, or one for each channel.
        channels: their names, where its folder's `dataset.json` lists several.
        original: for a translation, the content hash of the image that it was made from.
        patient: the same text for all the cases of one patient in a domain.
        kin: the same text for cases that may be of one patient, although their `patient` differs.
        split: what a list or a folder such as `val` says that it is for. Such a case is never drawn for testing.
    """

    name: str
    images: tuple[Path, ...]
    label: Label | None = None
    part: Part = "train"
    original: str | None = None
    patient: str | None = None
    channels: tuple[str, ...] = ()
    split: Split | None = None
    kin: str | None = None

    @property
    def image(self) -> Path:
        """The first, which messages name, and whose grid and format its mask gets."""
        return self.images[0]

    def read(self, choice: ChannelChoice | None = ONE_CHANNEL) -> Scan:
        """Its intensities. Without a `choice`, of all its channels."""
        return read_image(self.images, self.channels, choice)

    def in_split(self, split: Split | None) -> Case:
        return replace(self, split=split, part="test" if split == "test" else "train")


@dataclass(frozen=True)
class Doubt:
    """Labels that can be read in two ways, with the `cases` that go without them, and the `masks` to choose from.

    Attributes:
        names: for the masks of one case, what tells each from the folder's other masks. `--rename` may settle those.
    """

    text: str
    cases: tuple[Case, ...] = ()
    masks: tuple[Path, ...] = ()
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Domain:
    """The scans of one modality or vendor.

    Attributes:
        structures: the label table, empty where the layout has none.
        usual_test_cases: the hold-out that the field uses for this layout.
        stray_labels: label files that no image pairs with.
        is_oct: whether the layout or its dataset.json says that the scans are OCT.
        translated: for the output of `translate`, the domains that it was translated from and to.
        renames: pairs of a structure's name in the data and the name to use for it.
        doubts: they stop whatever needs its labels, and nothing else.
        left_out: files that may be scans or masks and are not used, each with the reason.
        lists_patients: whether a list says who the patients are.
        patient_doubt: two ways to group the cases, if their names allow no split that is sound under both.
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
    renames: tuple[tuple[str, str], ...] = ()
    doubts: tuple[Doubt, ...] = ()
    left_out: tuple[tuple[Path, str], ...] = ()
    lists_patients: bool = False
    patient_doubt: str | None = None

    def part(self, part: Part) -> list[Case]:
        return [case for case in self.cases if case.part == part]

    def with_doubts(self, *doubts: Doubt) -> Domain:
        return replace(self, doubts=(*self.doubts, *doubts))
