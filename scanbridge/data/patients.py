"""Which cases belong to one patient, so that a split never puts a patient on both sides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from scanbridge.common.errors import UserError
from scanbridge.common.files import digest
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.patient_names import grouping_of
from scanbridge.io.dicom.volume import patient_id
from scanbridge.io.formats import is_dicom, is_picture

BY_ID = "DICOM "  # begins a patient that DICOM's id gave, rather than a case's name


def with_patients(domain: Domain) -> Domain:
    """The domain with each case's patient: as a list gives it, or by DICOM's patient id, or else by the case's name."""
    listed = {case.name: case.patient for case in domain.cases if case.patient}
    ids = {case.name: dicom_patient(case) for case in domain.cases if case.name not in listed}
    counts = Counter(filter(None, ids.values()))
    # Anonymisers often give every patient one id, such as "Anonymous".
    ids = {name: id_ for name, id_ in ids.items() if id_ and counts[id_] < max(2, len(ids))}
    known = ids | listed
    unknown = [case for case in domain.cases if case.name not in ids]
    guess = grouping_of([case.name for case in unknown], are_pictures=any(is_picture(c.image) for c in unknown[:1]))
    cases = (
        replace(case, patient=known[case.name])
        if case.name in known
        else replace(case, patient=guess.patients[case.name], kin=guess.kin.get(case.name))
        for case in domain.cases
    )
    doubt = None
    if guess.rivals and any(case.name not in known for case in domain.cases):
        name, first, second = guess.rivals
        doubt = (
            f"{domain.folder}: in names such as {name}, the patient could be {first} or {second}, and no test split is "
            "sound for both. Fill in the column `patient` of the list that `scanbridge check DATA --list cases.csv` "
            "writes, and give that list. If each scan is of another patient, copy the column `case` into it."
        )
    return replace(domain, cases=tuple(cases), patient_doubt=doubt)


def dicom_patient(case: Case) -> str | None:
    """Hashed, since it is stored with the run's splits."""
    with suppress(UserError):  # a damaged series is named when it is read
        if is_dicom(case.image) and (id_ := patient_id(case.image)):
            return BY_ID + digest(id_)
    return None


def is_proven(patient: str | None) -> bool:
    """Whether DICOM's id gave a case's patient. A name is only a sign."""
    return (patient or "").startswith(BY_ID)


def patients_of(cases: Sequence[Case]) -> dict[str, str]:
    """By each case's name, the text that it shares with all the cases that are, or may be, of its patient."""
    return {case.name: case.kin or case.patient or case.name for case in cases}


def describe_patients(domain: Domain) -> str:
    """How a domain's cases were grouped, with an example."""
    patients = {case.name: case.patient or case.name for case in domain.cases}
    count = len(set(patients.values()))
    source = "their DICOM patient ids" if any(map(is_proven, patients.values())) else "the names of the cases"
    text = f"{count}, by {'the list' if domain.lists_patients else source}; "
    if count == len(patients):
        text += "each has one scan"
    else:
        text += "for example, {} and {} are one patient".format(*_largest_group(patients))
    if kin := {patients[case.name]: case.kin for case in domain.cases if case.kin}:
        first, second, *_ = _largest_group(kin) * 2
        text += f"; {first} and {second} could be one too, so a split that is drawn keeps them together"
    return text


def _largest_group(groups: dict[str, str]) -> list[str]:
    largest = Counter(groups.values()).most_common(1)[0][0]
    return [name for name, group in groups.items() if group == largest]
