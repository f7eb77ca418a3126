"""Methods, which `bundles/methods.json` lists as ordered stages."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from scanbridge.errors import UserError, suggestion
from scanbridge.files import read_json
from scanbridge.installed import BUNDLES, installed_bundle

PRESETS = ("cpu", "gpu", "paper")


@dataclass(frozen=True)
class Stage:
    """A bundle's config and its overlays. It makes a bundle or, if it does not train, a folder of data.

    Attributes:
        takes: the id that receives what the stage before it made.
        networks: the only built-in networks that it works with, if it is particular.
        target: which target it works on, counted from 1, where it is run once for each.
    """

    name: str
    bundle: str
    configs: tuple[str, ...]
    takes: str | None = None
    trains: bool = True
    networks: tuple[str, ...] = ()
    target: int | None = None

    @property
    def plans(self) -> bool:
        """Whether it starts a model, rather than going on with one."""
        return self.trains and self.takes != "initial_bundle"

    @property
    def title(self) -> str:
        return self.name if self.target is None else f"{self.name}-{self.target}"


def methods_of(command: str) -> dict[str, list[dict[str, Any]]]:
    """Every translator is a method of `adapt` too: it translates the source, and a segmenter trains on both."""
    listed = read_json(BUNDLES / "methods.json")
    translating = {
        name: [stage | {"configs": [*stage["configs"], "for_segmenter"]}, *listed["after_a_translator"]]
        for name, (stage,) in listed["train-translator"].items()
    }
    return dict(listed[command]) | (translating if command == "adapt" else {})


def stages_of(command: str, method: str, preset: str, targets: int) -> list[Stage]:
    """A method's stages. Each config `X` is followed by `X_<preset>` where the bundle has one."""
    methods = methods_of(command)
    if method not in methods:
        raise UserError(f"--method: there is no method {method!r}. {suggestion(method, methods)}")
    if preset not in PRESETS:
        raise UserError(f"--preset: there is no preset {preset!r}. {suggestion(preset, PRESETS)}")
    stages = []
    for entry in methods[method]:
        present = {file.stem for file in (installed_bundle(entry["bundle"]) / "configs").iterdir()}
        configs = [name for config in entry["configs"] for name in (config, f"{config}_{preset}") if name in present]
        per_target = entry.pop("per_target", False)
        entry |= {"configs": tuple(configs), "networks": tuple(entry.get("networks", ()))}
        stage = Stage(**entry)
        stages += [replace(stage, target=number) for number in range(1, targets + 1)] if per_target else [stage]
    return stages
