"""Methods, which `bundles/methods.json` lists as stages. A method may branch, and choose among its branches."""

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
        takes: the id that receives what an earlier stage made. A stage that takes `candidates` gets several models,
            and chooses one.
        after: the names of those earlier stages. By default it is the one just before. `stages_for` gives titles.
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
    after: tuple[str, ...] = ()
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
    def chooses(self) -> bool:
        return self.takes == "candidates"

    @property
    def makes_model(self) -> bool:
        return self.trains or self.chooses

    @property
    def title(self) -> str:
        return self.name if self.target is None else f"{self.name}-{self.target}"


@dataclass(frozen=True)
class Method:
    """Stages in the order in which they run. The last one makes the result.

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
    minutes: float = 15.0

    @property
    def needs_labels(self) -> bool:
        return any(stage.needs_labels for stage in self.stages)

    def stages_for(self, preset: str, targets: int) -> list[Stage]:
        """The stages to run. Each config `X` is followed by `X_<preset>` where the bundle has one."""
        if preset not in PRESETS:
            raise UserError(f"--preset: there is no preset {preset!r}. {suggestion(preset, PRESETS)}")
        stages: list[Stage] = []
        for stage in self.stages:
            present = {file.stem for file in (installed_bundle(stage.bundle) / "configs").iterdir()}
            configs = tuple(name for own in stage.configs for name in (own, f"{own}_{preset}") if name in present)
            last_titles = {earlier.name: earlier.title for earlier in stages}
            after = tuple(last_titles[name] for name in stage.after) or tuple(each.title for each in stages[-1:])
            for number in range(1, targets + 1) if stage.per_target else [None]:
                takes = stage.takes if after else None  # the first stage starts from `--from`
                stages.append(replace(stage, configs=configs, target=number, takes=takes, after=after * bool(takes)))
                after = (stages[-1].title,)  # each target goes on from the model that has the earlier ones
        return stages


def final_starts(stages: Sequence[Stage]) -> list[Stage]:
    """The stages that start a model which may become the result. --network, --plan and --from apply to them."""
    reached = {stages[-1].title}
    for stage in reversed(stages):
        if stage.title in reached and not stage.plans:
            reached |= set(stage.after)
    return [stage for stage in stages if stage.title in reached and stage.plans]


def _stages(entries: Sequence[dict[str, Any]]) -> tuple[Stage, ...]:
    def frozen(value: Any) -> Any:
        return tuple(value) if isinstance(value, list) else value

    return tuple(Stage(**{key: frozen(value) for key, value in entry.items()}) for entry in entries)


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
