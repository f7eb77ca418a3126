"""The data of one training command: labelled sources, unlabelled targets, and their splits."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from scanbridge.data.dataset import Case, Domain
from scanbridge.data.layouts import DataArgument, find_domains
from scanbridge.data.splits import require_known_cases, validation_names, with_test_part
from scanbridge.data.structures import label_fields
from scanbridge.errors import UserError
from scanbridge.planning.plan import Plan

Item = dict[str, Any]


def image_item(case: Case, domain: str | None) -> Item:
    """A case as MONAI's transforms take it, without its label."""
    return {"image": case.image, "case": case.name, "domain": domain}


class Study:
    """Finds its folders only when asked, so that building it from a config has no side effect.

    Args:
        sources: DATA with labels.
        targets: DATA to adapt to. No item made here ever names one of its labels.
        labels: the structures to segment, by name or value, or `["all"]`.
        test_cases: case names to hold out.
    """

    def __init__(
        self,
        sources: DataArgument,
        targets: DataArgument = None,
        labels: Sequence[str | int] | str | None = None,
        test_cases: Sequence[str] | str | None = None,
    ) -> None:
        self._sources, self._targets = sources, targets
        self.labels = [labels] if isinstance(labels, (str, int)) else labels
        self.test_cases = [test_cases] if isinstance(test_cases, str) else [str(name) for name in test_cases or ()]

    @cached_property
    def sources(self) -> list[Domain]:
        domains = [with_test_part(domain, self.test_cases, True) for domain in find_domains(self._sources)]
        if not domains:
            raise UserError("No labelled source data was given. Name its folder with --source, or as dataset_dir.")
        for domain in domains:
            unlabelled = [case for case in domain.part("train") if not case.label]
            if len(unlabelled) == len(domain.part("train")):
                raise UserError(f"{domain.folder}: has no labelled training case. Put labels in labels/ or labelsTr/.")
            if unlabelled:
                raise UserError(
                    f"{unlabelled[0].image}: has no label of the same name ({len(unlabelled)} such images). "
                    "Add the labels, or move those images out of the source."
                )
        return domains

    @cached_property
    def targets(self) -> list[Domain]:
        domains = [with_test_part(domain, self.test_cases, False) for domain in find_domains(self._targets)]
        for domain in domains:
            if not domain.part("train"):
                raise UserError(f"{domain.folder}: has test cases only. Adaptation needs scans to train on.")
        return domains

    @cached_property
    def domains(self) -> list[Domain]:
        domains = self.sources + self.targets
        names = [domain.name for domain in domains]
        for domain in domains:
            if names.count(domain.name) > 1:
                raise UserError(
                    f"Two domains are called {domain.name!r}, one of them in {domain.folder}. "
                    "Give each its own folder, or name them as NAME=PATH."
                )
        require_known_cases(self.test_cases, domains)
        return domains

    def source_items(self, plan: Plan, validation: bool = False) -> list[Item]:
        """The labelled cases to train on, or those to validate on."""
        items = []
        for domain in self.sources:
            if domain.name not in [planned.name for planned in plan.domains if planned.role == "source"]:
                first = plan.domains[0].name
                raise UserError(f"The plan has no source {domain.name!r}. If it is {first!r}, give it as {first}=PATH.")
            set_aside, fields = validation_names(domain), label_fields(domain, plan.structures)
            for case in domain.part("train"):
                if (case.name in set_aside) == validation:
                    items.append(image_item(case, domain.name) | {"label": case.label} | fields)
        return items

    def target_items(self, plan: Plan, number: int) -> list[Item]:
        """The training scans of one of the plan's targets."""
        planned = plan.target(number).name
        for domain in self.targets:
            if domain.name == planned:
                return [image_item(case, domain.name) for case in domain.part("train")]
        raise UserError(f"The plan's target is {planned!r}, which was not given. Name it as {planned}=PATH.")

    def splits(self) -> dict[str, dict[str, list[Case]]]:
        """Each domain's cases by use: `train`, `validation` and `test`."""
        result = {}
        for domain in self.domains:
            set_aside = validation_names(domain) if domain in self.sources else set()
            result[domain.name] = {
                "train": [case for case in domain.part("train") if case.name not in set_aside],
                "validation": [case for case in domain.part("train") if case.name in set_aside],
                "test": domain.part("test"),
            }
        return result
