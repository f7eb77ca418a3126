"""Which cases belong to one patient, so that a split never puts a patient on both sides."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from scanbridge.common.errors import UserError
from scanbridge.common.files import digest
from scanbridge.data.dataset import Case, Domain
from scanbridge.io.dicom.volume import patient_id
from scanbridge.io.formats import is_dicom

BY_ID = "DICOM "  # begins a patient that DICOM's id gave, rather than a case's name
NUMBER = re.compile(r"(?P<word>[a-z]*)[-_ ]?(?P<number>\d+)", re.IGNORECASE)
PATIENT_WORDS = {"patient", "pat", "pt", "p", "subject", "subj", "sub", "case", "id"}
# A number after one of these counts something else, as in `T1_07` or `site2_07`.
NO_PATIENT = re.compile(r"t[12]|(site|cent(er|re)|batch|ses(sion)?|visit|day|frame|slice|run)\W?_?\d+", re.IGNORECASE)
FEW_VALUES = 4  # a number with no more may count hospitals or years
MANY_PEOPLE = 8  # more than a folder has sequences or diseases


def with_patients(domain: Domain) -> Domain:
    """The domain with each case's patient: as a list gives it, or by DICOM's patient id, or else by the case's name."""
    listed = {case.name: case.patient for case in domain.cases if case.patient}
    ids = {case.name: dicom_patient(case) for case in domain.cases if case.name not in listed}
    counts = Counter(filter(None, ids.values()))
    # Anonymisers often give every patient one id, such as "Anonymous".
    ids = {name: id_ for name, id_ in ids.items() if id_ and counts[id_] < max(2, len(ids))}
    patients = patients_by_name([case.name for case in domain.cases if case.name not in ids]) | ids | listed
    return replace(domain, cases=tuple(replace(case, patient=patients[case.name]) for case in domain.cases))


def dicom_patient(case: Case) -> str | None:
    """Hashed, since it is stored with the run's splits."""
    with suppress(UserError):  # a damaged series is named when it is read
        if is_dicom(case.image) and (id_ := patient_id(case.image)):
            return BY_ID + digest(id_)
    return None


def patients_by_name(names: Sequence[str]) -> dict[str, str]:
    """Each name's patient. `patient7_frame1` and `patient7_frame9` are `patient7`, and a lone name is its own."""
    numbers = {name: _possible_patient_numbers(name) for name in names}
    places = [
        {name: matches[place] for name, matches in numbers.items() if place < len(matches)}
        for place in range(max(map(len, numbers.values()), default=0))
    ]
    counts = [len({int(match["number"]) for match in found.values()}) for found in places]
    for found, count in zip(places, counts, strict=True):
        is_named = all(match["word"].lower() in PATIENT_WORDS for match in found.values())
        if is_named or count > FEW_VALUES or 1 < count == max(counts):
            return _grouped(names, found)
    return _grouped(names, {})


def _possible_patient_numbers(name: str) -> list[re.Match[str]]:
    matches = [match for match in NUMBER.finditer(name) if not NO_PATIENT.fullmatch(match[0])]
    return [match for match in matches if match["word"].lower() in PATIENT_WORDS] or matches


def leading_text(name: str) -> str:
    """What stands before a name's first number."""
    return re.split(r"\d", name)[0].rstrip("-_ ")


def _grouped(names: Sequence[str], numbers: dict[str, re.Match[str]]) -> dict[str, str]:
    words = {name: first[1] if (first := re.match(r"([^\W\d_]+)[-_ ]", name)) else name for name in names}
    if _first_word_is_the_patient(words, numbers):
        patients = words
    else:
        labels: dict[int, str] = {}
        patients = {name: name for name in names}
        for name, match in sorted(numbers.items()):
            patients[name] = labels.setdefault(int(match["number"]), name[: match.end()])
    return patients if len(set(patients.values())) < len(names) else {name: name for name in names}


def _first_word_is_the_patient(words: dict[str, str], numbers: dict[str, re.Match[str]]) -> bool:
    """As in `smith_1`, `smith_2` and `jones_1`, and unlike `left_1`, `right_1` and `left_2`."""
    people = len({word for name, word in words.items() if word != name})
    values = len({int(match["number"]) for match in numbers.values()})
    if any(match["word"].lower() in PATIENT_WORDS for match in numbers.values()):
        return False
    return people >= MANY_PEOPLE or people > max(values, 2)


def is_proven(patient: str | None) -> bool:
    """Whether DICOM's id gave a case's patient. A name is only a sign."""
    return (patient or "").startswith(BY_ID)


def patients_of(cases: Sequence[Case]) -> dict[str, str]:
    """Each case's patient, by the case's name."""
    return {case.name: case.patient or case.name for case in cases}


def describe_patients(domain: Domain) -> str:
    """How a domain's cases were grouped, with an example."""
    patients = patients_of(domain.cases)
    sizes = Counter(patients.values())
    by_id = any(map(is_proven, sizes))
    source = "their DICOM patient ids" if by_id else "the names of the cases"
    text = f"{len(sizes)}, by {'the list' if domain.lists_patients else source}"
    if len(sizes) == len(patients):
        return f"{text}; each has one scan"
    largest = sizes.most_common(1)[0][0]
    first, second, *_ = (name for name, patient in patients.items() if patient == largest)
    return f"{text}; for example, {first} and {second} are one patient"
