"""The cases of a study that a plan's stages train on, as items for MONAI's transforms."""

from __future__ import annotations

from scanbridge.data.items import Item, image_item, labelled_item
from scanbridge.data.labelling import labelling_to_train
from scanbridge.data.study import Study
from scanbridge.errors import UserError
from scanbridge.planning.plan import Plan


def source_items(study: Study, plan: Plan, validation: bool = False) -> list[Item]:
    """The labelled cases to train on, or those to validate on."""
    items = []
    for domain in () if study.is_empty else study.sources:
        if domain.name not in [planned.name for planned in plan.sources]:
            first = plan.domains[0].name
            raise UserError(f"The plan has no source {domain.name!r}. If it is {first!r}, give it as {first}=PATH.")
        set_aside, labelling = (
            study.set_aside(domain),
            labelling_to_train(domain, plan.structures, domain.part("train")),
        )
        for case in domain.part("train"):
            if (case.name in set_aside) == validation:
                items.append(labelled_item(case, domain.name, labelling))
    return items


def image_items(study: Study, name: str) -> list[Item]:
    """The training scans of the domain that the plan calls `name`, without labels."""
    if study.is_empty:
        return []
    for domain in study.domains:
        if domain.name == name:
            return [image_item(case, name) for case in study.training_cases(domain)]
    raise UserError(f"The plan has the domain {name!r}, which was not given. Name it as {name}=PATH.")


def target_items(study: Study, plan: Plan, number: int) -> list[Item]:
    return image_items(study, plan.target(number).name)
