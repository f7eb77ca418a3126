"""Methods, which `bundles/methods.json` lists as ordered stages."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from scanbridge.common.errors import UserError, suggestion
from scanbridge.common.files import read_json
from scanbridge.installed import BUNDLES, installed_bundle

PRESETS = ("cpu", "gpu", "paper")


@dataclass(frozen=True)
class Stage:
    """A bundle's config and its overlays. It makes a bundle or, if it does not train, a folder of data.

    Attributes:
        takes: the id that receives what the stage before it made.
        needs_labels: whether it learns from the sources' labels.
        budgeted: False for one whose config's steps only write its bundle, so that it takes no share of the budget.
        per_target: whether it is run once for each target.
        networks: the only built-in networks that it works with, if it is particular.
        target: which target it works on, counted from 1.
    """

    name: str
    bundle: str
    configs: tuple[str, ...]
    takes: str | None = None
    trains: bool = True
    needs_labels: bool = True
    budgeted: bool = True
    per_target: bool = False
    networks: tuple[str, ...] = ()
    target: int | None = None

    @property
    def plans(self) -> bool:
        """Whether it starts a model, rather than going on with one."""
        return self.trains and self.takes != "initial_bundle"

    @property
    def title(self) -> str:
        return self.name if self.target is None else f"{self.name}-{self.target}"


@dataclass(frozen=True)
class Method:
    """An ordered list of stages.

    Attributes:
        on_target_labels: the method that takes its place when `--from` is given labels of that model's target.
        corrects: whether it changes one route of the `--from` model, and keeps that model's plan.
        from_scratch: whether it refuses `--from`.
        without_source: the method that takes its place when `--from` comes without a source.
        adds_targets: whether it keeps the `--from` model whole, and gives it the targets as further domains.
        learns_corrections: whether labelled cases of a target may be among its sources.
        minutes: its default budget on a CPU.
    """

    name: str
    about: str
    stages: tuple[Stage, ...]
    on_target_labels: str | None = None
    corrects: bool = False
    from_scratch: bool = False
    without_source: str | None = None
    adds_targets: bool = False
    learns_corrections: bool = False
    minutes: float = 30.0

    @property
    def needs_labels(self) -> bool:
        return any(stage.needs_labels for stage in self.stages)

    def stages_for(self, preset: str, targets: int) -> list[Stage]:
        """The stages to run. Each config `X` is followed by `X_<preset>` where the bundle has one."""
        if preset not in PRESETS:
            raise UserError(f"--preset: there is no preset {preset!r}. {suggestion(preset, PRESETS)}")
        stages = []
        for stage in self.stages:
            present = {file.stem for file in (installed_bundle(stage.bundle) / "configs").iterdir()}
            configs = tuple(name for own in stage.configs for name in (own, f"{own}_{preset}") if name in present)
            numbers = range(1, targets + 1) if stage.per_target else [None]
            stages += [replace(stage, configs=configs, target=number) for number in numbers]
        return [replace(stage, takes=None) for stage in stages[:1]] + stages[1:]  # the first starts from `--from`


def _stages(entries: Sequence[dict[str, Any]]) -> tuple[Stage, ...]:
    stages = (Stage(**entry) for entry in entries)
    return tuple(replace(stage, configs=tuple(stage.configs), networks=tuple(stage.networks)) for stage in stages)


def methods_of(command: str) -> dict[str, Method]:
    """A command's methods, its default first."""
    listed = read_json(BUNDLES / "methods.json")
    methods = {name: Method(name, **m | {"stages": _stages(m["stages"])}) for name, m in listed[command].items()}
    if command == "adapt":  # any translator translates the source, and a segmenter trains on both
        for name, method in methods_of("train-translator").items():
            first = [replace(stage, configs=(*stage.configs, "for_segmenter")) for stage in method.stages]
            methods[name] = replace(method, stages=(*first, *_stages(listed["after_a_translator"])))
    return methods


def method_of(command: str, name: str) -> Method:
    methods = methods_of(command)
    if name not in methods:
        raise UserError(f"--method: there is no method {name!r}. {suggestion(name, methods)}")
    return methods[name]


def stages_of(command: str, method: str, preset: str, targets: int) -> list[Stage]:
    return method_of(command, method).stages_for(preset, targets)
