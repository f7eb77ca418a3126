"""Labels that arrive later: corrected cases of a model's target, to fine-tune on."""

from __future__ import annotations

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Domain
from scanbridge.data.items import Item, labelled_item
from scanbridge.data.labels.labelling import labelling_to_train
from scanbridge.data.layouts import DataArgument
from scanbridge.data.study import Study
from scanbridge.planning.answering import Company, domain_of_case, namesake, typed_domain
from scanbridge.planning.plan import Plan


def model_domain(data: DataArgument, domain: Domain, plan: Plan) -> str:
    """The model's domain that a labelled folder of `data` holds: the one of its name, or else the one that answers."""
    company = Company.of(domain)
    if name := typed_domain(data, domain, plan.domain_names):
        return name
    answering, named = plan.domain(domain_of_case(domain.cases[0], plan, company)), namesake(company, plan)
    # Even a source that no longer answers: its labels must not be learned as corrections of a target.
    return named.name if named and named.hounsfield == answering.hounsfield else answering.name


def corrected_target(study: Study, plan: Plan) -> int:
    """The number of the model's one target among the labelled data."""
    given = {domain.name for domain in study.sources}
    numbers = [number for number, target in enumerate(plan.targets, start=1) if target.name in given]
    if len(numbers) != 1:
        known = ", ".join(target.name for target in plan.targets)
        raise UserError(f"Fine-tuning takes the labels of one target at a time ({known}). Give it as NAME=PATH.")
    return numbers[0]


def corrected_items(study: Study, plan: Plan, target: int) -> list[Item]:
    domain = next(domain for domain in study.sources if domain.name == plan.target(target).name)
    # A corrected mask without a tumour says that there is none. One without a liver was not corrected there.
    labelling = labelling_to_train(domain, plan.structures, domain.cases, plan.expected_structures)
    return [labelled_item(case, domain.name, labelling) for case in study.training_cases(domain)]
