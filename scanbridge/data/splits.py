"""Which cases are trained on, validated on and held out.

A split depends on case names alone: not on the seed, so that runs can be compared, and for a target not on its labels.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from scanbridge.data.dataset import Case, Domain
from scanbridge.errors import UserError, suggestion
from scanbridge.files import digest

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
TRANSLATOR_VALIDATION_SHARE = 0.2  # FID and KID need many images
FEWEST_TO_SPLIT = 5


def patients_of(cases: Sequence[Case]) -> dict[str, str]:
    """Each case's patient. Names like `patient7-1` and `patient7-2` are one patient's, where that leaves enough."""
    stems = {case.name: re.sub(r"[-_]\d+$", "", case.name) for case in cases}
    return stems if len(set(stems.values())) >= FEWEST_TO_SPLIT else {name: name for name in stems}


def seeded_share(cases: Sequence[Case], share: float, salt: str) -> set[str]:
    """The names of a fixed, random-looking share of the cases, by whole patients. None where they are too few."""
    chosen: set[str] = set()
    if len(cases) >= FEWEST_TO_SPLIT:
        patients, wanted = patients_of(cases), max(1, round(share * len(cases)))
        sizes = Counter(patients.values())
        # Patients with many scans go last, since one of them alone would fill the share and make a poor sample.
        for patient in sorted(sizes, key=lambda name: (sizes[name] > max(1, wanted / 4), digest([salt, name])))[:-1]:
            if len(chosen) < wanted:
                chosen |= {name for name in patients if patients[name] == patient}
    return chosen


def with_test_part(domain: Domain, listed: Collection[str], use_labels: bool) -> Domain:
    """Hold out the `listed` cases, else the layout's usual ones, else a seeded share unless there is a test part.

    Args:
        use_labels: whether a test part counts only when it is labelled. False for a target, whose training cases
            must be the same with and without its labels.
    """
    train = domain.part("train")
    names = {case.name for case in train}
    held_out = names & set(listed) or names & set(domain.usual_test_cases)
    if not held_out and not any(case.label or not use_labels for case in domain.part("test")):
        held_out = seeded_share(train, TEST_SHARE, "test")
    cases = tuple(replace(case, part="test") if case.name in held_out else case for case in domain.cases)
    return replace(domain, cases=cases)


def require_known_cases(listed: Collection[str], domains: Sequence[Domain]) -> None:
    names = {case.name for domain in domains for case in domain.cases}
    for name in listed:
        if name not in names:
            raise UserError(f"--test-cases: no case is called {name!r}. {suggestion(name, names)}")


def validation_names(domain: Domain, share: float = VALIDATION_SHARE) -> set[str]:
    """The training cases that are set aside to validate on."""
    return seeded_share(domain.part("train"), share, "validation")


def split_like(translation: Domain, original: Domain) -> Domain:
    """A translated case goes where the case that it was made from went."""
    parts = {case.name: case.part for case in original.cases}
    cases = tuple(replace(case, part=parts.get(case.name, "train")) for case in translation.cases)
    return replace(translation, cases=cases)
