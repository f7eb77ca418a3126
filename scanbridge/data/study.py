"""The data of one training command: labelled sources, unlabelled targets, and their splits."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.discovery.found_labels import require_no_doubt
from scanbridge.data.labels.ignoring import without_ignore
from scanbridge.data.labels.renaming import Renames, with_renames
from scanbridge.data.labels.structures import require_known_renames
from scanbridge.data.layouts import DataArgument, as_list, find_domains, require_distinct_names
from scanbridge.data.splits import (
    TRANSLATOR_VALIDATION_SHARE,
    held_out,
    require_known_cases,
    split_like,
    validation_names,
    with_fold_held_out,
    with_named_test_part,
    with_shared_patients_held_out,
    with_test_part,
)


class Study:
    """Finds its folders only when asked, so that building it from a config has no side effect.

    Args:
        sources: DATA with labels. One given as `NAME=PATH` with a target's name holds corrected cases of that target.
        targets: DATA to adapt to. No item made here ever names one of its labels.
        labels: the structures to segment, by name or value, or `["all"]`.
        test_cases: case names to hold out.
        labelled: False for a translator, which needs no labels, and sets aside a share of every domain to be scored.
        validates: whether a share of the labelled cases is set aside to validate on.
        earlier_use: for a run that resumes, what it did with a case. That holds, whatever the rules say now.
        fold: `K/N`, to hold out one of N folds.
        rename: other names for the data's structures.
        most_files: of a target's case, where there is no source to tell.
    """

    def __init__(
        self,
        sources: DataArgument,
        targets: DataArgument = None,
        labels: Sequence[str | int] | str | None = None,
        test_cases: Sequence[str] | str | None = None,
        labelled: bool = True,
        validates: bool = True,
        earlier_use: Callable[[Domain, Case], str | None] | None = None,
        fold: str | None = None,
        rename: Renames = None,
        most_files: int = 1,
    ) -> None:
        self.fold, self.rename, self.most_files = fold, rename, most_files
        self.labelled, self.validates, self.earlier_use = labelled, validates, earlier_use
        self._sources, self._targets = sources, targets
        self.labels = [labels] if isinstance(labels, (str, int)) else labels
        self.test_cases = [test_cases] if isinstance(test_cases, str) else [str(name) for name in test_cases or ()]

    @property
    def is_empty(self) -> bool:
        """MONAI builds a config's objects without any data to check them. Only training then fails."""
        return not self._sources and not self._targets

    def with_labels(self, labels: Sequence[str]) -> Study:
        study = copy.copy(self)
        study.labels = labels
        return study

    def with_source_names(self, names: Sequence[str], validates: bool) -> Study:
        study = copy.copy(self)
        vars(study).pop("domains", None)
        study.sources = [replace(domain, name=name) for domain, name in zip(self.sources, names, strict=True)]
        study.validates = validates
        return study

    def with_target_names(self, names: Sequence[str]) -> Study:
        study, new = copy.copy(self), dict(zip((target.name for target in self.targets), names, strict=True))
        vars(study).pop("domains", None)
        study.targets = [replace(target, name=new[target.name]) for target in self.targets]
        study.corrections = {new[name]: domain for name, domain in self.corrections.items()}
        return study

    def require_sources(self) -> None:
        if self.corrections and not self.given_sources:
            raise UserError(
                f"The only --source has the name of the target {next(iter(self.corrections))!r}. Rename it."
            )
        if not self.given_sources:
            raise UserError("No source data was given. Name its folder with --source, or as dataset_dir.")

    def _is_correction(self, argument: object) -> bool:
        """Two folders that merely have the same name are a clash, so the name must have been typed."""
        name, equals, _ = str(argument).partition("=")
        return bool(self.labelled and equals) and not Path(str(argument)).exists() and name in self._target_names

    @cached_property
    def _target_names(self) -> set[str]:
        return {domain.name for domain in find_domains(self._targets)}

    @cached_property
    def corrections(self) -> dict[str, Domain]:
        """By their target's name. They are few, so all of them are trained on."""
        found = with_renames(find_domains(list(filter(self._is_correction, as_list(self._sources)))), self.rename)
        corrections = {}
        for domain in found:
            require_no_doubt(domain)
            if not (cases := tuple(case.in_split("train") for case in domain.part("train") if case.label)):
                raise UserError(self.no_labels(domain))
            corrections[domain.name] = replace(domain, name=f"{domain.name}, corrected", cases=cases)
        return corrections

    @cached_property
    def given_sources(self) -> list[Domain]:
        """The sources with their splits, whether or not they have all their labels."""
        arguments = [argument for argument in as_list(self._sources) if not self._is_correction(argument)]
        domains = [self._split(domain, spares_a_share=True) for domain in find_domains(arguments)]
        domains = domains if self.earlier_use else with_shared_patients_held_out(domains)
        return [split_like(d, original) if (original := _original_of(d, domains)) else d for d in domains]

    @cached_property
    def sources(self) -> list[Domain]:
        for domain in self.given_sources if self.labelled else ():
            require_no_doubt(domain)
            unlabelled = [case for case in domain.part("train") if not case.label]
            if len(unlabelled) == len(domain.part("train")):
                raise UserError(self.no_labels(domain))
            if unlabelled:
                raise UserError(f"{unlabelled[0].image}: no label has its name. Add it, or move the image away.")
        return self.given_sources

    @staticmethod
    def no_labels(domain: Domain) -> str:
        return f"{domain.folder}: has no labelled training case. Name each label after its scan, or give a list."

    @cached_property
    def targets(self) -> list[Domain]:
        """A folder with nothing but a test part, such as MM-WHS's `ct_test`, was given to be trained on."""
        cases = [case for domain in self.given_sources for case in domain.cases]
        most_files = max((len(case.channels or case.images) for case in cases), default=self.most_files)
        domains = [
            domain
            if domain.part("train")
            else replace(domain, cases=tuple(replace(c, part="train") for c in domain.cases))
            for domain in find_domains(self._targets, most_files)
        ]
        # A segmenter's target may have no labels to score a hold-out with, and having them must change nothing.
        return [self._split(domain, spares_a_share=not self.labelled) for domain in domains]

    def _split(self, domain: Domain, spares_a_share: bool) -> Domain:
        (domain,) = with_renames([domain], self.rename)
        if self.earlier_use:
            return held_out(domain, self._earlier(domain, "test"))
        if self.fold:  # a layout's usual test cases take part in the folds
            domain = with_named_test_part(replace(domain, usual_test_cases=()), self.test_cases)
            return with_fold_held_out(domain, self.fold, is_source=spares_a_share)
        if spares_a_share:
            return with_test_part(domain, self.test_cases, self.labelled)
        return with_named_test_part(domain, self.test_cases)

    def _earlier(self, domain: Domain, use: str) -> set[str]:
        return {case.name for case in domain.cases if self.earlier_use and self.earlier_use(domain, case) == use}

    @cached_property
    def domains(self) -> list[Domain]:
        """Sources first. For a translator, one folder may be both a source and a target."""
        domains = self.sources + [target for target in self.targets if self.labelled or target not in self.sources]
        require_distinct_names(domains)
        for domain in domains:
            if not domain.part("train"):
                raise UserError(f"{domain.folder}: has test cases only. Give a folder with cases to train on.")
        # Names that only a target's label files hold cannot be checked yet, since those stay closed.
        if self.labelled and all(
            without_ignore(t.structures) or not any(case.label for case in t.cases) for t in self.targets
        ):
            require_known_renames(domains)
        require_known_cases(self.test_cases, domains)
        return domains

    def set_aside(self, domain: Domain) -> set[str]:
        """The names of a domain's validation cases."""
        if self.earlier_use:
            return self._earlier(domain, "validation")
        if not self.labelled:
            return validation_names(domain, TRANSLATOR_VALIDATION_SHARE)
        if not self.validates or domain not in self.sources:
            return set()
        return validation_names(_original_of(domain, self.sources) or domain)

    def training_cases(self, domain: Domain) -> list[Case]:
        set_aside = self.set_aside(domain)
        return [case for case in domain.part("train") if case.name not in set_aside]

    def splits(self) -> dict[str, dict[str, list[Case]]]:
        """Each domain's cases by use: `train`, `validation` and `test`."""
        result = {}
        for domain in [*self.domains, *self.corrections.values()]:
            train, set_aside = self.training_cases(domain), self.set_aside(domain)
            validation = [case for case in domain.part("train") if case.name in set_aside]
            result[domain.name] = {"train": train, "validation": validation, "test": domain.part("test")}
        return result


def _original_of(domain: Domain, among: Sequence[Domain]) -> Domain | None:
    """The domain that a translated one was made from: by its name or, if that has changed, by its cases' names."""
    if domain.translated is None:
        return None
    names = {case.name for case in domain.cases}
    related = [d for d in among if not d.translated and names & {case.name for case in d.cases}]
    return next((d for d in related if d.name == domain.translated[0]), related[0] if related else None)
