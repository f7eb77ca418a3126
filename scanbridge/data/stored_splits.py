"""`RUN/splits.json`: what a run did with each case."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any

from scanbridge.common.errors import UserError
from scanbridge.common.files import check_format, read_json, write_json
from scanbridge.data.checking.leaks import voxel_digest
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.labels.files import label_digest
from scanbridge.data.patient_names import grouping_of
from scanbridge.data.patients import dicom_patient, is_proven
from scanbridge.data.study import Study
from scanbridge.io.formats import content_digest, is_picture

FORMAT_VERSION = 2  # version 1 had no `voxels` and no `patient`
SPLITS_FILE = "splits.json"

Entry = dict[str, Any]

logger = logging.getLogger(__name__)


def _patient_image(case: Case) -> str:
    """A translation counts as its original."""
    return case.original or content_digest(*case.images)


def _proven_patient(case: Case) -> str | None:
    return case.patient if is_proven(case.patient) else None


def _leading_text(name: str) -> str:
    """What stands before a name's first number."""
    return re.split(r"\d", name)[0].rstrip("-_ ")


def _grouped(entries: list[Entry], key: Callable[[Entry], Hashable]) -> dict[Hashable, list[Entry]]:
    """Without those whose key is None."""
    groups: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        if (own := key(entry)) is not None:
            groups.setdefault(own, []).append(entry)
    return groups


class StoredSplits:
    """Cases are known by their image's content, so they are found again after a move or a new name."""

    def __init__(self, cases: list[Entry]) -> None:
        self.cases = cases
        self._by_image = _grouped(cases, itemgetter("image"))

    @classmethod
    def of_study(cls, study: Study, voxels: Mapping[Path, str]) -> StoredSplits:
        """`voxels` holds the `voxel_digest` of each image that has been read."""
        sources = {domain.name for domain in [*study.sources, *study.corrections.values()] if study.labelled}
        return cls(
            [
                {"domain": domain, "case": case.name, "use": use, "image": _patient_image(case)}
                | {"label": label_digest(case.label) if case.label and domain in sources and use != "test" else None}
                | {"voxels": voxels.get(case.image), "patient": _proven_patient(case)}
                for domain, uses in study.splits().items()
                for use, cases in uses.items()
                for case in cases
            ]
        )

    @classmethod
    def of_run(cls, run: Path) -> StoredSplits | None:
        if not (run / SPLITS_FILE).is_file():
            return None
        content = read_json(run / SPLITS_FILE)
        check_format(run / SPLITS_FILE, content, FORMAT_VERSION)
        return cls([{"voxels": None, "patient": None} | entry for entry in content["cases"]])

    @classmethod
    def beside(cls, bundle_root: Path) -> StoredSplits | None:
        """The splits of the run that a bundle lies in, as `RUN/bundle` or `RUN/stages/NAME/bundle`."""
        root = bundle_root.resolve()
        run = root.parents[2] if root.parent.parent.name == "stages" else root.parent
        return cls.of_run(run) if root.name == "bundle" else None

    def including(self, earlier: StoredSplits | None) -> StoredSplits:
        """With the cases of the run that this one starts from, which its weights have seen too."""
        if earlier is None:
            return self
        return StoredSplits(self.cases + [e for e in earlier.cases if e not in self._by_image.get(e["image"], ())])

    def save(self, run: Path) -> None:
        write_json(run / SPLITS_FILE, {"format_version": FORMAT_VERSION, "cases": self.cases})

    def learned_from(self) -> list[Entry]:
        """What decides the weights: the files that were trained and validated on."""
        keys = ("domain", "case", "use", "image", "label")
        return [{key: entry[key] for key in keys} for entry in self.cases if entry["use"] != "test"]

    def with_relatives(self, domain: Domain) -> StoredSplits:
        """A new file counts as a case that was trained on, if it holds the same voxels or is of the same patient."""
        new = [case for case in domain.cases if case.label and not self._entries(case)]
        seen = [entry for entry in self.cases if entry["use"] != "test"]
        homes = {entry["domain"] for case in domain.cases for entry in self._entries(case)}
        names = sorted({entry["case"] for entry in seen} | {case.name for case in new})
        guess = grouping_of(names, are_pictures=any(is_picture(case.image) for case in new[:1]))
        kin = guess.patients | guess.kin
        by_voxels, by_patient = _grouped(seen, itemgetter("voxels")), _grouped(seen, itemgetter("patient"))
        by_name = _grouped(seen, lambda entry: (kin[entry["case"]], _leading_text(entry["case"])))
        added = []
        for case in new:
            voxels, patient = _voxels(case) if by_voxels else None, dicom_patient(case)
            copies, relatives = by_voxels.get(voxels, []), by_patient.get(patient, [])
            namesakes = by_name.get((kin[case.name], _leading_text(case.name)), [])
            namesakes = [entry for entry in namesakes if not (patient and entry["patient"])]
            # Names prove little outside the data set that was trained on: every hospital has a `sub-01`.
            same = [entry for entry in namesakes if guess.patients[entry["case"]] == guess.patients[case.name]]
            if twins := copies or relatives or [entry for entry in same if entry["domain"] in homes]:
                relation = "the same scan" if copies else "of the same patient"
                text = f"is {relation} as the training case {twins[0]['case']}, so it is no test case"
                logger.warning("warning: %s: %s. --split all scores it too.", case.image, text)
                added += [twin | {"case": case.name, "image": _patient_image(case)} for twin in twins]
            elif namesakes and case.name not in {entry["case"] for entry in namesakes}:
                text = f"is named like the training case {namesakes[0]['case']}"
                logger.warning("warning: %s: %s. If they are one patient, its score is too high.", case.image, text)
        return StoredSplits(self.cases + added)

    def _entries(self, case: Case) -> list[Entry]:
        return self._by_image.get(_patient_image(case), [])

    def use_of(self, domain: Domain, case: Case) -> str | None:
        """What the run itself did with a case. Its own entries come before those of a run that it started from."""
        entries = [entry for entry in self._entries(case) if entry["case"] == case.name]
        entries = [entry for entry in entries if entry["domain"] == domain.name] or entries
        return entries[0]["use"] if entries else None

    def uses(self, case: Case) -> set[str]:
        """Which of `train`, `validation` and `test` its image was. Empty for one that the run never met."""
        return {entry["use"] for entry in self._entries(case)}

    def was_seen(self, case: Case) -> bool:
        """Whether the run trained or validated on its image."""
        return bool(self.uses(case) - {"test"})

    def saw_labels(self, case: Case) -> bool:
        """Whether the run trained or validated on its labels."""
        return any(entry["label"] for entry in self._entries(case))

    def trained_on(self, case: Case) -> bool:
        """Whether the run trained on its labels."""
        return any(entry["use"] == "train" and entry["label"] for entry in self._entries(case))


def _voxels(case: Case) -> str | None:
    with suppress(UserError):  # a damaged scan is named when it is segmented
        return voxel_digest(case.read(None))
    return None
