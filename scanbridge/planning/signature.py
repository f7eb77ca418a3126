"""What any model takes and gives: its channels and its structures, with what is known of their anatomy."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveFloat

from scanbridge.data.dataset import Structure
from scanbridge.io.channels import ONE_CHANNEL, ChannelChoice
from scanbridge.planning.contract import PlanPart, Size, Vector


class Anatomy(PlanPart):
    """How a structure usually is. Triples are in millimetres, ordered slice, row, column.

    Attributes:
        one_piece: whether it is one connected piece, so that masks keep only its largest component.
        always_present: whether nearly every case has it, so that a mask without it is suspect.
        offset: from the centre of all structures to its own.
        spread: its voxels' standard deviation along each axis.
        volume: its median, in millilitres.
        volume_spread: the standard deviation of its volume's logarithm.
    """

    one_piece: bool
    always_present: bool = True
    offset: Vector
    spread: Size
    volume: PositiveFloat
    volume_spread: Annotated[float, Field(ge=0)] = 0.3


# It may have any size, place and number of pieces, or be absent, so no mask is implausible.
ANYHOW = Anatomy(one_piece=False, always_present=False, offset=(0, 0, 0), spread=(1, 1, 1), volume=1e-9).model_copy(
    update={"volume_spread": math.inf}
)


class LabelPlan(PlanPart):
    """One structure.

    Attributes:
        value: what masks hold for it.
        anatomy: as labels or masks show it, if any were at hand.
        grid_dice: its mean Dice, in percent, after a round trip to the plan's grid and back.
    """

    name: str
    value: Annotated[int, Field(ge=1, le=65535)]
    anatomy: Anatomy | None = None
    grid_dice: Annotated[float, Field(ge=0, le=100)] | None = None

    @property
    def usual(self) -> Anatomy:
        return self.anatomy or ANYHOW


class Signature(PlanPart):
    """`channels` and `stored_channels` are the `used` and `stored` of a `ChannelChoice`. Class 1 is the first label."""

    channels: Annotated[tuple[str, ...], Field(min_length=1)] = ONE_CHANNEL.used
    stored_channels: tuple[str, ...] = ONE_CHANNEL.stored
    labels: list[LabelPlan] = Field(default_factory=list)

    @staticmethod
    def of(*names: str) -> Signature:
        """Of a model for one channel, whose masks number these structures from 1."""
        return Signature(labels=[LabelPlan(name=name, value=value) for value, name in enumerate(names, start=1)])

    @property
    def domain_names(self) -> list[str]:
        """The kinds of scan that it tells apart."""
        return []

    @property
    def channel_choice(self) -> ChannelChoice:
        return ChannelChoice(self.channels, self.stored_channels)

    @property
    def classes(self) -> int:
        return len(self.labels) + 1

    @property
    def structures(self) -> list[Structure]:
        return [Structure(label.name, (label.value,)) for label in self.labels]

    @property
    def expected_structures(self) -> list[str]:
        """The names of those that nearly every scan has."""
        return [label.name for label in self.labels if label.usual.always_present]

    @property
    def label_values(self) -> np.ndarray:
        """What masks hold for each channel, in the smallest type that fits."""
        values = [0, *(label.value for label in self.labels)]
        return np.array(values, dtype=np.min_scalar_type(max(values)))
