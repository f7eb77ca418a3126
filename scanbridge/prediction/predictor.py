"""What every kind of model offers."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from scanbridge.io.scan import IN_MEMORY, Scan
from scanbridge.planning.answering import Company
from scanbridge.planning.signature import Signature
from scanbridge.prediction.result import Prediction


@dataclass(frozen=True)
class Hints:
    """What is known of a scan besides its voxels. A predictor may ignore all of it.

    Attributes:
        domain: the model's domain that the user named for it.
        company: the scans that were given with it.
    """

    path: Path = IN_MEMORY
    domain: str | None = None
    company: Company | None = None


class Predictor(Protocol):
    """Anything that segments a scan. The teacher, the assessment, scoring and saving need no more than this."""

    @property
    def signature(self) -> Signature:
        """The channels that it takes, and the structures that it gives."""

    def predict(self, scan: Scan, hints: Hints) -> Prediction:
        """`scan` has those channels, on its file's own grid."""
