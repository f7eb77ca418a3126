"""Which cases of a data folder are scored, and on which structures."""

from __future__ import annotations

import logging
from collections.abc import Collection, Sequence

from scanbridge.common.errors import UnmatchedLabelsError, UserError, suggestion, warn_once
from scanbridge.data.checking.sense import read_nonsense
from scanbridge.data.dataset import Case, Domain, Structure
from scanbridge.data.discovery.found_labels import require_no_doubt
from scanbridge.data.items import ScoringItem, labelled_item
from scanbridge.data.labels.labelling import labelling_of
from scanbridge.data.labels.renaming import Renames, with_renames
from scanbridge.data.labels.structures import require_known_renames
from scanbridge.data.layouts import DataArgument, find_domains
from scanbridge.data.splits import with_named_test_part
from scanbridge.data.stored_splits import StoredSplits

SPLIT_NAMES = ("test", "train", "validation", "all")

logger = logging.getLogger(__name__)


def domains_to_score(data: DataArgument, rename: Renames) -> list[Domain]:
    domains = with_renames(find_domains(data), rename)
    if domains:
        require_known_renames(domains)
    return domains


def labelled_cases(domain: Domain, split: str, stored: StoredSplits | None) -> list[Case]:
    """The cases of a split. `test` is every case that the model was not trained on, unless DATA has a test part."""
    if split not in SPLIT_NAMES:
        raise UserError(f"There is no split {split!r}. {suggestion(split, SPLIT_NAMES)}")
    require_no_doubt(domain)
    labelled = [case for case in domain.cases if case.label]
    if not labelled:
        raise UserError(f"{domain.folder}: has no labelled case of {domain.name!r}. Scoring needs labels.")
    if split == "validation":
        cases = [case for case in labelled if stored and split in stored.uses(case)]
    elif split == "all":
        cases = labelled
    else:
        cases = _parts(domain, stored)[split]
    if not cases:
        raise UserError(f"{domain.folder}: has no labelled {split} case of {domain.name!r}. Try another --split.")
    if left_out := len(labelled) - len(cases):
        logger.info(
            "%s: %d labelled cases are outside the %s split. --split all scores them too.", domain.name, left_out, split
        )
    return cases


def _parts(domain: Domain, stored: StoredSplits | None) -> dict[str, list[Case]]:
    labelled = [case for case in with_named_test_part(domain).cases if case.label]
    if stored and (seen := [case for case in labelled if stored.was_seen(case)]):
        unseen = [case for case in labelled if not stored.was_seen(case)]
        has_hold_out = any(case.part == "test" or stored.uses(case) for case in unseen)
        if not has_hold_out and (adapted_to := [case for case in seen if not stored.saw_labels(case)]):
            logger.info(
                "%s: the model was adapted to %d of these scans, without their labels.", domain.name, len(adapted_to)
            )
            unseen = [case for case in labelled if not stored.saw_labels(case)]
        return {"train": seen, "test": unseen}
    parts = {part: [case for case in labelled if case.part == part] for part in ("train", "test")}
    return parts if parts["test"] else dict.fromkeys(parts, labelled)


def scoring_items(
    domain: Domain,
    cases: Sequence[Case],
    structures: Sequence[Structure],
    expected: Collection[str] | None,
    model_domain: str | None,
    stored: StoredSplits | None,
) -> list[ScoringItem]:
    """`expected` is as for `labelling_of`."""
    labelling = labelling_of(domain, structures, domain.cases, expected) if any(c.label for c in cases) else None
    if labelling and (names := ", ".join(structures[number - 1].name for number in labelling.unlabelled)):
        if len(labelling.unlabelled) == len(structures):
            raise UnmatchedLabelsError(
                f"{domain.folder}: none of its labels holds any of {names}. Check the labels' names."
            )
        logger.warning("warning: %s: no label holds %s, so that is not scored.", domain.folder, names)
    for text in read_nonsense(domain, cases):
        warn_once(text)
    return [
        {
            **labelled_item(case, model_domain, labelling),
            "data": domain.name,
            "labels_trained_on": stored.trained_on(case) if stored else None,
        }
        for case in cases
    ]
