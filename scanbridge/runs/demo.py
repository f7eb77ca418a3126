"""The demos: phantom data in DIR/data, and an ordinary run on it in DIR/run."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.common.files import atomic_folder
from scanbridge.phantoms import is_phantom
from scanbridge.phantoms.heart_scans import write_heart_dataset
from scanbridge.phantoms.retina_scans import write_retina_dataset
from scanbridge.runs.request import Request

WRITERS: dict[str, Callable[..., Path]] = {"heart": write_heart_dataset, "oct": write_retina_dataset}
FIRST_FOLDER = {"heart": "mr_train", "oct": "RETOUCH-TrainingSet-Spectralis"}
STEPS = {"heart": 1600, "oct": 1600}

logger = logging.getLogger(__name__)


def demo_requests(
    phantom: str, out: Path, seed: int, device: str | None, minutes: float | None = None, steps: int | None = None
) -> list[Request]:
    """Write the phantom data unless it is there, and say how to train on it."""
    data = out / "data"
    source = data / FIRST_FOLDER[phantom]
    if not is_phantom(source):
        if data.exists():
            raise UserError(f"{data}: exists and is not the {phantom} phantom. Give --out a new folder.")
        logger.info("Making synthetic %s scans in %s", phantom, data)
        with atomic_folder(data) as scratch:
            WRITERS[phantom](scratch, seed=seed)

    steps = None if minutes else steps or STEPS[phantom]
    request = Request(
        "adapt", "pnp", out / "run", [source], minutes=minutes, steps=steps, preset="cpu", seed=seed, device=device
    )
    if phantom == "heart":
        return [replace(request, targets=[data / "ct_train"], overrides={"patch": 64})]

    # Two segmenters with the same network and steps, so that only the translations tell them apart.
    share = max(1, (steps or STEPS[phantom]) // 2)
    vendors = [data / f"RETOUCH-TrainingSet-{vendor}" for vendor in ("Cirrus", "Topcon")]
    request = replace(request, targets=vendors, network="unet", overrides={"train.patch": 80, "train.steps": share})
    baseline = replace(request, method="none", out=out / "baseline", minutes=None, steps=share)
    overrides = {**request.overrides, "translator.patch": [96, 64]}
    return [baseline, replace(request, method="mdt", baseline=baseline.out, overrides=overrides)]
