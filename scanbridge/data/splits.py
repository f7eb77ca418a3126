"""Which cases are trained on, validated on and held out.

A split depends on the cases' names and patients alone. It ignores the seed, so that runs can be compared, and it
ignores a target's labels.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from scanbridge.common.errors import UserError, suggestion
from scanbridge.common.files import digest
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.patient_names import FEWEST_PATIENTS
from scanbridge.data.patients import is_proven, patients_of

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
TRANSLATOR_VALIDATION_SHARE = 0.2  # FID and KID need many images
FEWEST_CASES = 5  # to spare any


def seeded_share(cases: Sequence[Case], share: float, salt: str) -> set[str]:
    """The names of a fixed, random-looking share of the cases, by whole patients. None where they are too few."""
    chosen: set[str] = set()
    patients, wanted = patients_of(cases), max(1, round(share * len(cases)))
    sizes, count = Counter(patients.values()), 0
    if len(cases) >= FEWEST_CASES and len(sizes) >= FEWEST_PATIENTS:
        # Patients with many scans go last, since one of them alone would fill the share and make a poor sample.
        for patient in sorted(sizes, key=lambda name: (sizes[name] > max(1, wanted / 4), digest([salt, name])))[:-1]:
            if count < wanted:
                chosen.add(patient)
                count += sizes[patient]
    return {name for name, patient in patients.items() if patient in chosen}


def held_out(domain: Domain, names: Collection[str]) -> Domain:
    """The domain with these cases in its test part."""
    return replace(domain, cases=tuple(replace(c, part="test") if c.name in names else c for c in domain.cases))


def with_named_test_part(domain: Domain, listed: Collection[str] = ()) -> Domain:
    """Hold out the `listed` cases with their patients' other scans, or else the layout's usual ones."""
    patients = patients_of(domain.part("train"))
    named = patients.keys() & set(listed) or patients.keys() & set(domain.usual_test_cases)
    tested = {patients[name] for name in named}
    return held_out(domain, {name for name, patient in patients.items() if patient in tested})


def with_test_part(domain: Domain, listed: Collection[str], use_labels: bool) -> Domain:
    """As `with_named_test_part`. A domain that then has no test part holds out a seeded share.

    Args:
        use_labels: whether a test part counts only when it is labelled. A translator is scored without labels.
    """
    named = with_named_test_part(domain, listed)
    if named != domain or any(case.label or not use_labels for case in domain.part("test")):
        return named
    unassigned = [case for case in domain.part("train") if not case.split]
    if len(unassigned) >= FEWEST_CASES:
        _require_known_patients(domain)
    return held_out(domain, seeded_share(unassigned, TEST_SHARE, "test"))


def _require_known_patients(domain: Domain) -> None:
    if domain.patient_doubt:
        raise UserError(domain.patient_doubt)


def parsed_fold(fold: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", str(fold))
    if not match or not 1 <= int(match[1]) <= int(match[2]) or int(match[2]) < 2:
        raise UserError(f"--fold: {fold!r} is not K/N, such as 2/5. K counts from 1, and N is at least 2.")
    return int(match[1]), int(match[2])


def with_fold_held_out(domain: Domain, fold: str, is_source: bool) -> Domain:
    """The training part is dealt into folds by whole patients, and this fold joins the test part.

    A target with fewer patients than folds stays whole, since it may have been given only to adapt to.
    """
    number, count = parsed_fold(fold)
    if is_source:
        _require_known_patients(domain)
    patients = patients_of(domain.part("train"))
    sizes = Counter(patients.values())
    if len(sizes) < count:
        if is_source:
            raise UserError(f"--fold {fold}: {domain.folder} has only {len(sizes)} patients. Choose fewer folds.")
        return domain
    filled, folds = [0] * count, {}
    for patient in sorted(sizes, key=lambda name: (-sizes[name], digest(["fold", name]))):
        folds[patient] = emptiest = filled.index(min(filled))
        filled[emptiest] += sizes[patient]
    return held_out(domain, {name for name, patient in patients.items() if folds[patient] == number - 1})


def with_shared_patients_held_out(domains: Sequence[Domain]) -> list[Domain]:
    """A patient who is tested in one domain is trained on in no other. Only DICOM's ids hold across folders."""
    result = []
    for domain in domains:
        tested = {case.patient for other in domains if other is not domain for case in other.part("test")}
        result.append(held_out(domain, {c.name for c in domain.cases if c.patient in tested and is_proven(c.patient)}))
    return result


def require_known_cases(listed: Collection[str], domains: Sequence[Domain]) -> None:
    names = {case.name for domain in domains for case in domain.cases}
    for name in listed:
        if name not in names:
            raise UserError(f"--test-cases: no case is called {name!r}. {suggestion(name, names)}")


def validation_names(domain: Domain, share: float = VALIDATION_SHARE) -> set[str]:
    """The training cases that are set aside to validate on."""
    stated = {case.name for case in domain.part("train") if case.split == "validation"}
    return stated or seeded_share(domain.part("train"), share, "validation")


def split_like(translation: Domain, original: Domain) -> Domain:
    """A translated case goes where the case that it was made from went."""
    parts = {case.name: case.part for case in original.cases}
    cases = tuple(replace(case, part=parts.get(case.name, "train")) for case in translation.cases)
    return replace(translation, cases=cases)
