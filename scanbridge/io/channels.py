"""Which of a scan's channels a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from scanbridge.common.errors import UserError, warn_once
from scanbridge.io.scan import COLOURS, GREY, Scan

LUMA = (0.299, 0.587, 0.114)  # Pillow's weights of red, green and blue


def numbered(count: int) -> tuple[str, ...]:
    """What channels are called that nothing names."""
    return tuple(map(str, range(count)))


def names_of(scan: Scan) -> tuple[str, ...]:
    return scan.channels or numbered(len(scan.voxels))


def in_words(names: Sequence[str]) -> str:
    if len(names) > 1:
        return f"{len(names)} channels ({', '.join(names)})"
    return "one channel" if names[0] in (GREY, "0") else f"one channel ({names[0]})"


def as_grey(scan: Scan) -> Scan:
    """A colour scan as one channel of the same type. Any other scan comes back as it is."""
    if scan.channels != COLOURS:
        return scan
    colours = np.moveaxis(scan.voxels[..., 0], 0, -1).astype(scan.stored_as or scan.voxels.dtype, copy=False)
    if colours.dtype == np.uint8:
        grey = np.asarray(Image.fromarray(np.ascontiguousarray(colours)).convert("L"))
    else:
        grey = colours @ LUMA if colours.dtype.kind == "f" else np.rint(colours @ LUMA)
    return replace(scan, voxels=grey.astype(scan.voxels.dtype)[None, ..., None], channels=(GREY,))


@dataclass(frozen=True)
class ChannelChoice:
    """By default it is the only channel, or a colour picture's grey.

    Attributes:
        used: the channels to take, each by its name or by its number from 0.
        stored: all that the training scans held, in their order. A scan that names none is taken to hold the same.
    """

    used: tuple[str, ...] = (GREY,)
    stored: tuple[str, ...] = ()

    @property
    def most_files(self) -> int:
        """How many files a case may have, as nnU-Net's `_0000` and `_0001` are two."""
        return 1 if self.stored == COLOURS else max(1, len(self.stored))

    def positions(self, names: Sequence[str]) -> list[int] | None:
        """Where the used channels are among those of these names, or None if one is lacking."""
        count, is_unnamed = len(names), tuple(names) == numbered(len(names))
        if count == 1 and not is_unnamed and names[0] in self.stored:  # it may be one of those that are not used
            return [0] if self.positions(self.stored) == [self.stored.index(names[0])] else None
        if is_unnamed and count == len(self.stored):
            names = self.stored
        elif count == len(self.used) and (is_unnamed or count == 1):  # it holds just those that are used
            return list(range(count))
        places = {name.casefold(): place for each in (numbered(count), names) for place, name in enumerate(each)}
        found = [places[name.casefold()] for name in self.used if name.casefold() in places]
        return found if len(found) == len(self.used) else None

    def pick(self, scan: Scan, path: object) -> Scan:
        if self.used == (GREY,):
            scan = as_grey(scan)
        elif scan.channels == (GREY,) and self.stored == COLOURS:  # stored in colour, but all three are alike
            scan = replace(scan, voxels=scan.voxels.repeat(3, axis=0), channels=COLOURS)
        names = names_of(scan)
        positions = self.positions(names)
        if positions is None:
            remedy = "Give it those, as in case_0000 and case_0001" if len(self.used) > 1 else "Give it that one alone"
            remedy = "Give it a colour picture" if self.stored == COLOURS else remedy
            raise UserError(f"{path}: has {in_words(names)}, and the model takes {in_words(self.used)}. {remedy}.")
        if len(names) > 1 and self.stored == numbered(len(names)) != names:
            warn_once(
                f"The model's channels have no names, so {in_words(names)} are taken in that order. "
                "If it was trained on another order, give that one in a list."
            )
        if positions == list(range(len(names))):
            return scan
        return replace(scan, voxels=scan.voxels[positions], channels=tuple(names[place] for place in positions))


ONE_CHANNEL = ChannelChoice()
