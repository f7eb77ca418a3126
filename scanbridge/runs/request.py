"""What a training command was asked to do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike


@dataclass(frozen=True)
class Request:
    """The options of `train`, `adapt` and `train-translator`; docs/commands.md explains them.

    Attributes:
        start: the MODEL of `--from`.
        baseline: a MODEL that the report shows as the state before adaptation.
        overrides: `--set`, by config id. `STAGE.ID` sets an id in one stage only.
        shared: a folder through which runs share their cache and equal stages.
        scored: False ends the run with its bundle.
    """

    command: str
    method: str
    out: Path
    sources: Sequence[PathLike]
    targets: Sequence[PathLike] = ()
    start: PathLike | None = None
    baseline: PathLike | None = None
    minutes: float | None = None
    steps: int | None = None
    preset: str | None = None
    network: str | None = None
    labels: Sequence[str] | None = None
    channels: Sequence[str | int] | None = None
    test_cases: Sequence[str] | None = None
    fold: str | None = None
    rename: Mapping[str, str] | Sequence[str] | None = None
    plan: PathLike | None = None
    seed: int = 0
    device: str | None = None
    trust: bool = False
    overrides: Mapping[str, Any] = field(default_factory=dict)
    shared: Path | None = None
    scored: bool = True
    encoder: PathLike | None = None

    def __post_init__(self) -> None:
        if self.minutes is not None and self.steps is not None:
            raise UserError("Give minutes or steps, not both.")

    @property
    def is_trusted(self) -> bool:
        """An import path that the user typed needs no further leave."""
        return self.trust or "." in (self.network or "")
