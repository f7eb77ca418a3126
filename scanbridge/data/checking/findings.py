"""What checking has seen and found, and how that is reported."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from scanbridge.common.errors import UserError
from scanbridge.data.checking.sense import Sense
from scanbridge.data.checking.sizes import ScanSize
from scanbridge.data.dataset import Case

MOST_LISTED = 40

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seen:
    """One readable case.

    Attributes:
        channels: their names, and `hounsfield` whether each is CT.
        voxels: its `voxel_digest`.
        values: what its label holds, as the domain's table numbers it, each with its count of voxels.
    """

    size: ScanSize
    orientation: str
    channels: tuple[str, ...]
    hounsfield: tuple[bool, ...]
    voxels: str
    values: Counter[int] | None
    is_like_mask: bool
    sense: Sense | None


@dataclass
class Findings:
    """`problems` would give a wrong model or score. `warnings` may be harmless."""

    seen: dict[Case, Seen] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def report(self) -> None:
        """Log the warnings, and raise the problems."""
        for warning in _listed(self.warnings):
            logger.warning("warning: %s", warning)
        problems = list(dict.fromkeys(self.problems))
        if count := len(problems):
            raise UserError("\n  ".join([f"{count} problem{'s' * (count > 1)} found:", *_listed(problems)]))


def _listed(lines: Sequence[str]) -> list[str]:
    """All of a few. Of a flood, the first of each kind too, so that it hides no other."""
    kinds = {line.partition(": ")[2][:20]: index for index, line in reversed(list(enumerate(lines)))}
    firsts = set(kinds.values())
    shown = [line for index, line in enumerate(lines) if index < MOST_LISTED or index in firsts]
    return shown + [f"and {len(lines) - len(shown)} more like these."] * (len(shown) < len(lines))
