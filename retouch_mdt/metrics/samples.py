"""The B-scans that a translator is scored on."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from monai.data import MetaTensor

from retouch_mdt.artefacts import artefacts, filled
from retouch_mdt.planner import spread_over
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.items import image_item
from scanbridge.data.patients import patients_of
from scanbridge.data.splits import TRANSLATOR_VALIDATION_SHARE, validation_names, with_test_part
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.planning.plan import DomainPlan


@dataclass(frozen=True)
class Sample:
    """One B-scan: `scan` as the inferer takes it, and `clean` with its `artefacts` filled."""

    case: str
    patient: str
    scan: MetaTensor
    artefacts: np.ndarray
    clean: np.ndarray


def divide(domain: Domain, split: str, stored: StoredSplits | None) -> tuple[list[Case], list[Case]]:
    """A split's cases, and the other cases to set beside them: the training cases, or for those the rest.

    Uses are the run's own. For data that no run at hand has met, they are what training would make them.
    """
    uses = {case.name: stored.uses(case) if stored else set() for case in domain.cases}
    if not any(uses.values()):
        divided = with_test_part(domain, (), use_labels=False)
        set_aside = validation_names(divided, TRANSLATOR_VALIDATION_SHARE)
        uses = {case.name: {"validation" if case.name in set_aside else case.part} for case in divided.cases}
    chosen = [case for case in domain.cases if split == "all" or split in (uses[case.name] or {"test"})]
    rest = [case for case in domain.cases if case not in chosen]
    return chosen, [case for case in rest if "train" in uses[case.name]] or rest


def samples_of(cases: Sequence[Case], domain: DomainPlan, loading: Callable, most: int) -> list[Sample]:
    """At most `most` B-scans, spread evenly over the cases and through each volume."""
    chosen, patients = spread_over(cases, most), patients_of(cases)

    def of_case(case: Case) -> Iterator[Sample]:
        image: Any = loading(image_item(case, domain.name))["image"]
        for index in spread_over(range(image.shape[1]), math.ceil(most / len(chosen))):
            scan = MetaTensor(image.as_tensor()[:, index : index + 1].clone(), meta=image.meta)
            bscan = scan.as_tensor()[0, 0].numpy()
            mask = artefacts(bscan, domain.marks) if image.meta["is_2d"] else np.zeros(bscan.shape, dtype=bool)
            yield Sample(case.name, patients[case.name], scan, mask, filled(bscan, mask))

    return spread_over([sample for case in chosen for sample in of_case(case)], most)
