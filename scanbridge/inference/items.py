"""The data lists of `inference.json` and `evaluate.json`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from scanbridge.data.dataset import Case, Domain, Structure
from scanbridge.data.layouts import DataArgument, find_domains, find_inputs
from scanbridge.data.splits import with_test_part
from scanbridge.data.structures import label_fields
from scanbridge.data.study import Item, image_item
from scanbridge.errors import UserError, suggestion
from scanbridge.files import PathLike
from scanbridge.planning.plan import Plan
from scanbridge.runs.splits import StoredSplits

SPLITS = ("test", "train", "validation", "all")


def items_to_segment(inputs: DataArgument) -> list[Item]:
    return [image_item(case, None) for case in find_inputs(inputs)]


def items_to_evaluate(
    data: DataArgument, split: str, plan: Plan, bundle_root: PathLike, domain: str | None
) -> list[Item]:
    """The labelled cases of one split of DATA.

    Args:
        domain: the model's domain for all of them. By default it is the one of DATA's name, or else recognised.
    """
    stored = StoredSplits.beside(Path(bundle_root))
    known = {planned.name for planned in plan.domains}
    items = []
    for found in find_domains(data):
        name = domain or (found.name if found.name in known else None)
        items += scoring_items(found, labelled_cases(found, split, stored), plan.structures, name, stored)
    return items


def labelled_cases(domain: Domain, split: str, stored: StoredSplits | None) -> list[Case]:
    """A split as the run stored it, or without a run as training would make it.

    Data that the run never saw needs no hold-out: unless it has a labelled test part, all of it is one.
    """
    if split not in SPLITS:
        raise UserError(f"There is no split {split!r}. {suggestion(split, SPLITS)}")
    if split == "validation":
        if cases := [case for case in domain.cases if case.label and stored and split in stored.uses(case)]:
            return cases
        raise UserError(f"{domain.folder}: has no labelled case that this run validated on. Try another --split.")
    if stored is None:
        domain = with_test_part(domain, (), use_labels=True)
    seen = {case.name for case in domain.cases if stored and stored.was_seen(case)}
    labelled = [case for case in domain.cases if case.label]
    if seen:
        parts = {case.name: "train" if case.name in seen else "test" for case in labelled}
    else:
        has_test_part = any(case.part == "test" for case in labelled)
        parts = {case.name: case.part if has_test_part else split for case in labelled}
    cases = [case for case in labelled if split in ("all", parts[case.name])]
    if not cases:
        advice = "Try another --split." if labelled else "Scoring needs labels."
        raise UserError(f"{domain.folder}: has no labelled {split} case of {domain.name!r}. {advice}")
    return cases


def scoring_items(
    domain: Domain,
    cases: Sequence[Case],
    structures: Sequence[Structure],
    model_domain: str | None,
    stored: StoredSplits | None,
) -> list[Item]:
    fields = label_fields(domain, structures) if any(case.label for case in cases) else {}
    return [
        image_item(case, model_domain)
        | {"label": case.label, "data": domain.name, "labels_trained_on": stored.trained_on(case) if stored else None}
        | fields
        for case in cases
    ]
