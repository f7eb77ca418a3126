"""Measuring the structures' anatomy: from a source's labels, or from any model's masks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from scanbridge.io.scan import Scan
from scanbridge.planning.contract import Plane
from scanbridge.planning.geometry import along, fullest, rounded
from scanbridge.planning.signature import Anatomy, Signature
from scanbridge.planning.survey import ScanSurvey, survey

NEARLY_ALL = 0.9  # of the cases


def anatomy_of(number: int, scans: Sequence[ScanSurvey], plane: Plane | None) -> Anatomy | None:
    """Of one class, or None if no scan has it. Medians are used, so that a few wrong masks change little."""
    scans = [scan for scan in scans if number not in scan.unlabelled]
    examples = [scan.structures[number] for scan in scans if number in scan.structures]
    if not examples:
        return None
    offsets = [scan.structures[number].offset for scan in fullest([s for s in scans if number in s.structures])]
    return Anatomy(
        # In 2D, such as fluid in OCT or vessels in a photograph, there may be any number of pieces, or none.
        one_piece=plane is not None and np.mean([example.one_piece for example in examples]).item() >= NEARLY_ALL,
        always_present=plane is not None and len(examples) >= NEARLY_ALL * len(scans),
        offset=rounded(along(plane, np.median(offsets, axis=0), signed=True)),
        spread=rounded(along(plane, np.median([example.spread for example in examples], axis=0))),
        volume=rounded([np.median([example.volume for example in examples])])[0],
        volume_spread=round(float(np.log([example.volume for example in examples]).std()), 3),
    )


def with_anatomy(signature: Signature, masks: Iterable[Scan]) -> Signature:
    """With the anatomy that masks of class indices show, for predictions on their scans' own grids."""
    scans = [survey(mask, mask.volume, is_2d=mask.is_picture) for mask in masks]
    plane: Plane | None = None if any(scan.is_2d for scan in scans) else "axial"
    labels = [
        label.model_copy(update={"anatomy": anatomy_of(number, scans, plane)})
        for number, label in enumerate(signature.labels, start=1)
    ]
    return signature.model_copy(update={"labels": labels})
