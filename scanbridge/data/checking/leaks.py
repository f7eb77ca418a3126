"""Scans and patients that are there twice, so that a score may be too high."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence

import nibabel as nib

from scanbridge.data.checking.findings import Findings, Seen
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.patients import is_proven
from scanbridge.io.channels import as_grey
from scanbridge.io.scan import Scan


def voxel_digest(image: Scan) -> str:
    """A hash that is the same in any format and axis order. Colours count by their grey, as in stored splits."""
    digest = hashlib.sha256()
    for volume in as_grey(image).voxels:
        upright = nib.orientations.apply_orientation(volume, nib.io_orientation(image.affine))
        digest.update(str(upright.shape).encode())
        for plane in upright.T:
            digest.update(plane.tobytes())
    return digest.hexdigest()[:24]


def repeats(domains: Sequence[Domain], seen: dict[Case, Seen]) -> list[tuple[str, bool]]:
    """Each scan that is there twice, and whether it lies in both the training and the test part of one domain."""
    earlier: dict[str, list[tuple[Domain, Case]]] = {}
    found = []
    for domain in domains:
        for case in (case for case in domain.cases if case in seen):
            twins = earlier.setdefault(seen[case].voxels, [])
            leaks = [twin for home, twin in twins if home is domain and twin.part != case.part]
            if twins:
                twin = (leaks or [twin for home, twin in twins if home is domain] or [twins[0][1]])[0]
                text = f"{case.image}: is the same scan as {twin.image}. Remove one, or a test score may be too high."
                found.append((text, bool(leaks)))
            twins.append((domain, case))
    return found


def note_shared_patients(domain: Domain, findings: Findings) -> None:
    """Between a folder's own parts. DICOM's id is proof of that, and a name only a sign."""
    validation = [case for case in domain.part("train") if case.split == "validation"]
    training = [case for case in domain.part("train") if case.split != "validation"]
    earlier: dict[str, tuple[str, Case]] = {}
    for part, cases in (("training", training), ("validation", validation), ("test", domain.part("test"))):
        namesakes = []
        for case in (case for case in cases if case.patient):
            other_part, twin = earlier.setdefault(str(case.patient), (part, case))
            if other_part == part:
                continue
            other = f"the {other_part} scan {twin.image}"
            remedy = f"Keep each patient in one part, or a {part} score may be too high."
            if is_proven(case.patient):
                # The validation curve chooses nothing, so a leak into it spoils no model and no test score.
                said = findings.problems if part == "test" else findings.warnings
                said.append(f"{case.image}: has the patient id of {other}. {remedy}")
            elif domain.lists_patients:
                findings.warnings.append(f"{case.image}: is listed as a scan of the same patient as {other}. {remedy}")
            else:
                namesakes.append((case, other))
        for case, other in namesakes[:1]:
            more = ", ".join(each.name for each, _ in namesakes[1:])
            findings.warnings.append(
                f"{case.image}: is named like a scan of the same patient as {other}."
                + f" The names of {more} recur likewise." * bool(more)
                + f" If they are different people, all is well. Otherwise a {part} score may be too high, so keep each "
                "patient in one part."
            )
