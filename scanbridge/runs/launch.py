"""What a config does at its start under `monai.bundle run` or `load`, in place of the `scanbridge` command."""

from __future__ import annotations

import inspect
import json
import re
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow

from scanbridge.common.errors import UserError, suggestion
from scanbridge.common.files import PathLike
from scanbridge.common.settings import Settings, settings_of
from scanbridge.common.stored import PLAN, WEIGHTS
from scanbridge.data.checking.check import check_study
from scanbridge.data.study import Study
from scanbridge.installed import BUNDLES
from scanbridge.networks import load_model
from scanbridge.planning.plan import is_untrained
from scanbridge.runs.call_stack import config_folder, launch_arguments, running_config

# What MONAI itself takes beside a config's ids.
MONAIS_OWN = {*inspect.signature(ConfigWorkflow).parameters, "workflow", "save_execute_config", "tracking_uri"}


def own_folder() -> str:
    """The default `bundle_root`: the bundle that the config lies in, or else the working directory."""
    configs = config_folder()
    is_bundle = configs and ((configs.parent / PLAN).is_file() or is_untrained(configs.parent))
    return str(configs.parent) if configs and is_bundle else "."


def training_settings() -> Settings:
    return settings_of(running_config())


def check_launch(bundle_root: PathLike, trust: bool, study: Study | None = None) -> None:
    """The checks that `scanbridge` makes at the start of a command.

    MONAI ignores a misspelt id, takes `false` for true, and loads only those weights that happen to fit.
    """
    if (launch := launch_arguments()) is None:
        return
    defaults, given = ConfigParser.load_config_files(launch[0]), launch[1]
    for name, value in given.items():
        if value is None or name in MONAIS_OWN or re.search("#|::", name):
            continue
        if name in defaults:
            check_kind(f"--{name}", value, defaults[name], truth="True or False")
        elif not re.search(rf"@{re.escape(name)}\b", f"{given} {defaults}"):  # nothing refers to it
            raise UserError(f"--{name}: the configs have no such id. {suggestion(name, defaults)}")
    if (Path(bundle_root) / WEIGHTS).is_file() and "network_def" not in given:
        load_model(bundle_root, trust)
    if study and not study.is_empty:
        if "not_settings" not in defaults:
            raise UserError(
                "These training configs are from before scanbridge 0.3.0. Run scanbridge export MODEL --out NEW, "
                "and use those in NEW/configs."
            )
        root = Path(bundle_root).resolve()
        replaces_model = (root / WEIGHTS).is_file() and given.get("initial_bundle") and root != Path.cwd().resolve()
        if root.is_relative_to(BUNDLES.resolve()) or (replaces_model and "bundle_root" not in given):
            raise UserError(f"{bundle_root}: training would overwrite its files. Set bundle_root to a new folder.")
        is_new = not given.get("initial_bundle") and not (Path(bundle_root) / PLAN).is_file()
        check_study(study, same_structures=is_new).report()


def is_code(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(("$", "@", "%"))


def check_kind(option: str, value: Any, default: Any, truth: str = "true or false") -> None:
    """Refuse a value of the wrong kind for a plain knob, which would otherwise fail deep inside a trainer."""
    if value is None or is_code(value):
        return
    if isinstance(default, bool) and not isinstance(value, bool):
        raise UserError(f"{option}: expected {truth}, not {value!r}.")
    numbers = (int, float, list, tuple)
    if type(default) in numbers and type(value) not in numbers:
        raise UserError(f"{option}: expected a number or a JSON list, such as {json.dumps(default)}, not {value!r}.")
