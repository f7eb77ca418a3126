"""The data lists of `inference.json` and `evaluate.json`."""

from __future__ import annotations

from pathlib import Path

from scanbridge.common.files import PathLike
from scanbridge.data.items import Item, ScoringItem, image_item
from scanbridge.data.labels.renaming import Renames
from scanbridge.data.layouts import DataArgument, find_inputs
from scanbridge.data.scoring import domains_to_score, labelled_cases, scoring_items
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.planning.plan import Plan


def items_to_segment(inputs: DataArgument, plan: Plan | None = None) -> list[Item]:
    """With a `plan` that has several channels, files such as `case_0000` and `case_0001` are one case."""
    return [image_item(case, None) for case in find_inputs(inputs, plan.channel_choice.most_files if plan else 1)]


def items_to_evaluate(
    data: DataArgument, split: str, plan: Plan, bundle_root: PathLike, domain: str | None, rename: Renames = None
) -> list[ScoringItem]:
    """The labelled cases of one split of DATA.

    Args:
        domain: the model's domain for all of them. By default it is the one of DATA's name, or else recognised.
    """
    splits = StoredSplits.beside(Path(bundle_root))
    known = {planned.name for planned in plan.domains}
    items = []
    for found in domains_to_score(data, rename):
        name, stored = domain or (found.name if found.name in known else None), splits and splits.with_relatives(found)
        cases = labelled_cases(found, split, stored)
        items += scoring_items(found, cases, plan.structures, plan.expected_structures, name, stored)
    return items
