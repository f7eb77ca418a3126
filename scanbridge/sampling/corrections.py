"""Labels that arrive later: corrected cases of a model's target, to fine-tune on."""

from __future__ import annotations

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.items import Item, labelled_item
from scanbridge.data.labels.labelling import labelling_to_train
from scanbridge.data.study import Study
from scanbridge.io.hounsfield import UnitsError
from scanbridge.planning.appearance import recognise
from scanbridge.planning.plan import Plan


def _recognised(case: Case, plan: Plan) -> str | None:
    """Each domain counts as a rival even where they share a route, since the answer decides which one is trained."""
    rivals = [planned.model_copy(update={"route": index}) for index, planned in enumerate(plan.domains)]
    scan = case.read(plan.channel_choice)
    try:
        return recognise(scan.voxels[0], rivals, case.image, scan.modality).name
    except UnitsError:
        raise  # naming the CT domain would not help
    except UserError:
        return None


def recognised_domain(case: Case, plan: Plan) -> str:
    if name := _recognised(case, plan):
        return name
    raise UserError(f"{case.image}: is not clearly one of the model's domains. Segment it once with its domain chosen.")


def model_domain(domain: Domain, plan: Plan) -> str:
    """Which of a model's domains a folder holds: the one of its name, or else the one that all its scans look like."""
    if domain.name in plan.domain_choices[1:]:
        return domain.name
    names = {_recognised(case, plan) for case in domain.cases}
    if len(names) != 1 or (name := names.pop()) is None:
        known = ", ".join(planned.name for planned in plan.domains)
        raise UserError(f"{domain.folder}: is not clearly one of the model's domains ({known}). Give it as NAME=PATH.")
    return name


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
