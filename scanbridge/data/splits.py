"""Which cases are trained on, validated on and held out.

A split depends on case names alone: not on the seed, so that runs can be compared, and for a target not on its labels.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from scanbridge.data.dataset import Case, Domain
from scanbridge.errors import UserError, suggestion
from scanbridge.files import digest

TEST_SHARE = 0.2
VALIDATION_SHARE = 0.1
FEWEST_TO_SPLIT = 5


def seeded_share(cases: Sequence[Case], share: float, salt: str) -> set[str]:
    """The names of a fixed, random-looking share of the cases, or none where they are too few to spare any."""
    if len(cases) < FEWEST_TO_SPLIT:
        return set()
    names = sorted((case.name for case in cases), key=lambda name: digest([salt, name]))
    return set(names[: max(1, round(share * len(names)))])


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


def validation_names(domain: Domain) -> set[str]:
    """The source's training cases that are set aside for its validation curve."""
    return seeded_share(domain.part("train"), VALIDATION_SHARE, "validation")
