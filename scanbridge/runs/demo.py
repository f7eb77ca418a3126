"""The demos: phantom data in DIR/data, and an ordinary run on it in DIR/run."""

from __future__ import annotations

import logging
import tempfile
from pathlib import Path

from scanbridge.errors import UserError
from scanbridge.phantoms import PHANTOM_NOTE
from scanbridge.phantoms.heart_scans import write_heart_dataset
from scanbridge.runs.request import Request

HEART_STEPS = 1400

logger = logging.getLogger(__name__)


def demo_request(
    phantom: str, out: Path, seed: int, minutes: float | None, steps: int | None, device: str | None
) -> Request:
    """Write the phantom data unless it is there, and say how to train on it."""
    data = out / "data"
    if not (data / PHANTOM_NOTE).is_file():
        if data.exists():
            raise UserError(f"{data}: exists and is not phantom data. Give --out a new folder.")
        logger.info("Making synthetic %s scans in %s", phantom, data)
        out.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as scratch:
            write_heart_dataset(Path(scratch) / "data", seed=seed).rename(data)
    return Request(
        "adapt",
        "pnp",
        out / "run",
        sources=[data / "mr_train"],
        targets=[data / "ct_train"],
        minutes=minutes,
        steps=None if minutes else steps or HEART_STEPS,
        preset="cpu",
        seed=seed,
        device=device,
        overrides={"patch": 64},
    )
