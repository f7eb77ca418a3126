"""The cases of a study that a plan's stages train on, as items for MONAI's transforms."""

from __future__ import annotations

from scanbridge.common.errors import UserError
from scanbridge.data.items import Item, image_item, labelled_item
from scanbridge.data.labels.labelling import labelling_to_train
from scanbridge.data.study import Study
from scanbridge.planning.plan import Plan


def source_items(study: Study, plan: Plan, validation: bool | None = False) -> list[Item]:
    """The labelled cases to train on, or those to validate on. None gives both."""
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
            if validation in (None, case.name in set_aside):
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


def target_items(study: Study, plan: Plan, number: int | str) -> list[Item]:
    return image_items(study, plan.target(number).name)


def correction_items(study: Study, plan: Plan, number: int | str) -> list[Item]:
    """The labelled cases of a target that were given among the sources."""
    name = plan.target(number).name
    if (domain := study.corrections.get(name)) is None:
        return []
    # A corrected mask without a tumour says that there is none. One without a liver was not corrected there.
    labelling = labelling_to_train(domain, plan.structures, domain.cases, plan.expected_structures)
    return [labelled_item(case, name, labelling) for case in domain.cases]
