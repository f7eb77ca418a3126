"""What is in a data folder, and what is wrong with it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import nibabel as nib
import numpy as np

from scanbridge.data.dataset import Case, Domain, structure_key
from scanbridge.data.structures import label_fields, to_channels
from scanbridge.errors import UserError
from scanbridge.io.formats import content_digest
from scanbridge.io.reading import read_image, read_label
from scanbridge.planning.appearance import is_hounsfield
from scanbridge.planning.describe import times


@dataclass
class Findings:
    """One domain's description and problems, a line each."""

    facts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Seen:
    shape: tuple[int, ...]
    spacing: np.ndarray
    orientation: str
    hounsfield: bool
    values: list[int]


def check_domain(domain: Domain) -> Findings:
    """Read every scan and label, and gather all problems rather than stop at the first."""
    findings, seen = Findings(), {}
    for case in domain.cases:
        try:
            seen[case] = _read(domain, case)
        except UserError as error:
            findings.problems.append(str(error))
    findings.facts = _describe(domain, list(seen.values()))
    findings.problems += pairing_problems(domain) + _mixed_modalities(seen) + repeated_scans(domain)
    return findings


def _read(domain: Domain, case: Case) -> _Seen:
    image, values = read_image(case.image), []
    if case.label:
        present = np.unique(read_label(case.label, image).voxels)
        to_channels(present, path=case.label, **label_fields(domain, domain.structures))  # type: ignore[arg-type]
        values = [int(value) for value in present if value]
    orientation = "".join(nib.aff2axcodes(image.affine))
    return _Seen(image.voxels.shape, image.spacing, orientation, is_hounsfield(image.voxels), values)


def _describe(domain: Domain, seen: Sequence[_Seen]) -> list[str]:
    parts = {part: domain.part(part) for part in ("train", "test")}
    counts = [f"{len(cases)} {part} ({sum(bool(c.label) for c in cases)} labelled)" for part, cases in parts.items()]
    facts = [f"Layout       {domain.layout}, in {domain.folder}", f"Cases        {', '.join(counts)}"]
    if not seen:
        return facts

    def span(values: Sequence[Any]) -> str:
        return " to ".join(dict.fromkeys([times(np.min(values, axis=0)), times(np.max(values, axis=0))]))

    orientations = Counter(scan.orientation for scan in seen)
    facts += [
        f"Voxels       {span([scan.shape for scan in seen])}",
        f"Spacing      {span([scan.spacing.round(4) for scan in seen])} mm",
        f"Orientation  {', '.join(f'{codes} ({count})' for codes, count in orientations.most_common())}",
        f"Intensities  {'CT in Hounsfield units' if seen[0].hounsfield else 'no fixed scale, as in MR'}",
    ]
    found = Counter(value for scan in seen for value in scan.values)
    names = {structure.values[0]: structure.name for structure in domain.structures} or dict.fromkeys(found, "no name")
    return facts + [f"Label {value:<7}{names[value]}, in {found[value]} cases" for value in sorted(names)]


def pairing_problems(domain: Domain) -> list[str]:
    problems = [f"{label}: no image has its name. Rename it after its image." for label in domain.stray_labels]
    if any(case.label for case in domain.part("train")):
        unlabelled = [case.image for case in domain.part("train") if not case.label]
        problems += [f"{image}: no label has its name. A source needs one; a target does not." for image in unlabelled]
    return problems


def _mixed_modalities(seen: dict[Case, _Seen]) -> list[str]:
    mostly_ct = 2 * sum(scan.hounsfield for scan in seen.values()) > len(seen)
    return [
        f"{case.image}: is {'not ' * mostly_ct}CT in Hounsfield units, unlike most. Keep one modality in a folder."
        for case, scan in seen.items()
        if scan.hounsfield != mostly_ct
    ]


def repeated_scans(domain: Domain) -> list[str]:
    first: dict[str, Case] = {}
    return [
        f"{case.image}: is the same file as {twin.image}. Remove one, or a test score may be a training score."
        for case in domain.cases
        if (twin := first.setdefault(content_digest(case.image), case)) is not case
    ]


def mismatched_structures(domains: Sequence[Domain]) -> list[str]:
    """Structures match by name, so every labelled domain needs those of the first."""
    labelled = [domain for domain in domains if domain.structures and any(case.label for case in domain.cases)]
    keys = [{structure_key(structure.name) for structure in domain.structures} for domain in labelled]
    return [
        f"{domain.folder}: has no structure called {missing}, which {labelled[0].name} has. "
        "Name them alike in dataset.json, or choose others with --labels."
        for domain, own in zip(labelled[1:], keys[1:], strict=True)
        if (missing := ", ".join(repr(s.name) for s in labelled[0].structures if structure_key(s.name) not in own))
    ]
