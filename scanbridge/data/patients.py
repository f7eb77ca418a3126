"""Which cases belong to one patient, so that a split never puts a patient on both sides."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from scanbridge.data.dataset import Case, Domain
from scanbridge.errors import UserError
from scanbridge.files import digest
from scanbridge.io.dicom import patient_id
from scanbridge.io.formats import is_dicom

BY_ID = "DICOM "  # begins a patient that DICOM's id gave, rather than a case's name
NUMBER = re.compile(r"(?P<word>[a-z]*)[-_ ]?(?P<number>\d+)", re.IGNORECASE)
PATIENT_WORDS = {"patient", "pat", "pt", "p", "subject", "subj", "sub"}
# A number after one of these counts something else, as in `T1_07` or `site2_07`.
OTHER_WORDS = {"t", "site", "center", "centre", "batch", "ses", "session", "visit", "day", "frame", "slice", "run"}
MANY_NAMES = 5


def with_patients(domain: Domain) -> Domain:
    """The domain with each case's patient: by DICOM's patient id where there is one, and else by the case's name."""
    ids = {case.name: _dicom_patient(case) for case in domain.cases}
    counts = Counter(filter(None, ids.values()))
    # Anonymisers often give every patient one id, such as "Anonymous".
    ids = {name: id_ for name, id_ in ids.items() if id_ and counts[id_] < max(2, len(ids))}
    patients = patients_by_name([case.name for case in domain.cases if case.name not in ids]) | ids
    return replace(domain, cases=tuple(replace(case, patient=patients[case.name]) for case in domain.cases))


def _dicom_patient(case: Case) -> str | None:
    """Hashed, since it is stored with the run's splits."""
    with suppress(UserError):  # a damaged series is named when it is read
        if is_dicom(case.image) and (id_ := patient_id(case.image)):
            return BY_ID + digest(id_)
    return None


def patients_by_name(names: Sequence[str]) -> dict[str, str]:
    """Each name's patient. `patient7_frame1` and `patient7_frame9` are `patient7`, and a lone name is its own."""
    numbers = {name: _possible_patient_numbers(name) for name in names}
    for place in range(max(map(len, numbers.values()), default=0)):
        found = {name: matches[place] for name, matches in numbers.items() if place < len(matches)}
        values = {int(match["number"]) for match in found.values()}
        is_named = all(match["word"].lower() in PATIENT_WORDS for match in found.values())
        if len(values) > 1 or is_named:  # a number that never changes is the data set's or the year's
            return _grouped(names, found)
    return _grouped(names, {})


def _possible_patient_numbers(name: str) -> list[re.Match[str]]:
    matches = [match for match in NUMBER.finditer(name) if match["word"].lower() not in OTHER_WORDS]
    return [match for match in matches if match["word"].lower() in PATIENT_WORDS] or matches


def _grouped(names: Sequence[str], numbers: dict[str, re.Match[str]]) -> dict[str, str]:
    texts = {name: re.split(r"\d", name)[0].rstrip("-_ ") or name for name in names}
    if _numbers_count_scans(numbers, texts):
        patients = texts
    else:
        first: dict[int, str] = {}
        patients = {
            name: first.setdefault(int(match["number"]), name[: match.end()]) if (match := numbers.get(name)) else text
            for name, text in sorted(texts.items())
        }
    is_informative = len(set(patients.values())) < len(names) and (numbers or len(set(texts.values())) > 1)
    return patients if is_informative else {name: name for name in names}


def _numbers_count_scans(numbers: dict[str, re.Match[str]], texts: dict[str, str]) -> bool:
    """Whether the text names the patient, as in `smith_1`, `smith_2` and `jones_1`."""
    if not numbers or not all(re.search(r"\w[-_ ]$", name[: m.start("number")]) for name, m in numbers.items()):
        return False
    uses = Counter(int(match["number"]) for match in numbers.values())
    people = len({texts[name] for name in numbers})
    return len(numbers) >= 2 * len(uses) and (people >= MANY_NAMES or people > len(uses))


def patients_of(cases: Sequence[Case]) -> dict[str, str]:
    """Each case's patient, by the case's name."""
    return {case.name: case.patient or case.name for case in cases}


def describe_patients(domain: Domain) -> str:
    """How a domain's cases were grouped, with an example."""
    patients = patients_of(domain.cases)
    sizes = Counter(patients.values())
    by_id = any(patient.startswith(BY_ID) for patient in sizes)
    text = f"{len(sizes)}, by {'their DICOM patient ids' if by_id else 'the names of the cases'}"
    if len(sizes) == len(patients):
        return f"{text}; each has one scan"
    first, second, *_ = (name for name, patient in patients.items() if patient == sizes.most_common(1)[0][0])
    return f"{text}; for example, {first} and {second} are one patient"
