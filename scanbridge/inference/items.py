"""The data lists of `inference.json` and `evaluate.json`."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar, cast

from scanbridge.common.files import PathLike
from scanbridge.data.dataset import Domain
from scanbridge.data.items import Item, ScoringItem, image_item
from scanbridge.data.labels.renaming import Renames
from scanbridge.data.layouts import DataArgument, input_domains, require_distinct
from scanbridge.data.scoring import domains_to_score, labelled_cases, scoring_items
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.planning.answering import Company, typed_domain
from scanbridge.planning.signature import Signature

AnyItem = TypeVar("AnyItem", bound=Item)


def items_to_segment(inputs: DataArgument, plan: Signature | None = None) -> list[Item]:
    """With a `plan` that has several channels, files such as `case_0000` and `case_0001` are one case."""
    found = input_domains(inputs, plan.channel_choice.most_files if plan else 1)
    require_distinct([case for domain in found for case in domain.cases])
    return [item for domain in found for item in in_company([image_item(c, None) for c in domain.cases], domain)]


def items_to_evaluate(
    data: DataArgument,
    split: str,
    plan: Signature,
    bundle_root: PathLike | None,
    domain: str | None,
    rename: Renames = None,
) -> list[ScoringItem]:
    """The labelled cases of one split of DATA.

    Args:
        domain: the model's domain for all of them. By default it is the NAME of `NAME=PATH`, or as for `segment`.
    """
    splits = StoredSplits.beside(Path(bundle_root)) if bundle_root else None
    items = []
    for found in domains_to_score(data, rename):
        name, stored = domain or typed_domain(data, found, plan.domain_names), splits and splits.with_relatives(found)
        cases = labelled_cases(found, split, stored)
        items += in_company(scoring_items(found, cases, plan.structures, plan.expected_structures, name, stored), found)
    return items


def in_company(items: list[AnyItem], folder: Domain) -> list[AnyItem]:
    """Each with the folder's `company`, from which its domain is chosen."""
    company = Company.of(folder)
    return [cast(AnyItem, {**item, "company": company}) for item in items]
