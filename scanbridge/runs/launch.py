"""What our configs need to know about the `monai.bundle run` or `load` that is using them.

MONAI tells a config neither where it lies, nor what it holds, nor which ids the user set, so these are read
from the calls in progress.
"""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from monai.bundle import ConfigParser, ConfigWorkflow, create_workflow

from scanbridge.data.check import check_study
from scanbridge.data.study import Study
from scanbridge.errors import UserError, suggestion
from scanbridge.files import PathLike
from scanbridge.installed import BUNDLES
from scanbridge.networks import load_model
from scanbridge.planning.plan import is_untrained
from scanbridge.settings import Settings, settings_of
from scanbridge.stored import PLAN, WEIGHTS

CODE = ("$", "@", "%")
# What MONAI itself takes beside a config's ids.
MONAIS_OWN = {*inspect.signature(ConfigWorkflow).parameters, "workflow", "save_execute_config", "tracking_uri"}


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def own_folder() -> str:
    """The default `bundle_root`: the bundle that the config lies in, or else the working directory."""
    for frame in _callers():
        if isinstance(workflow := frame.f_locals.get("self"), ConfigWorkflow):
            folder = workflow.config_root_path.absolute().parent
            return str(folder) if (folder / PLAN).is_file() or is_untrained(folder) else "."
    return "."


def training_settings() -> Settings:
    """The settings of the config that is being parsed, with the user's changes."""
    for frame in _callers():
        if isinstance(parser := frame.f_locals.get("self"), ConfigParser):
            return settings_of(parser.get())
    raise RuntimeError("training_settings works only within a config that MONAI is parsing.")


def check_launch(bundle_root: PathLike, trust: bool, study: Study | None = None) -> None:
    """The checks that `scanbridge` makes at the start of a command.

    MONAI ignores a misspelt id, takes `false` for true, and loads only those weights that happen to fit.
    """
    call = next((frame.f_locals for frame in _callers() if frame.f_code is create_workflow.__code__), None)
    if call is None or call["config_file"] is None:
        return
    defaults, given = ConfigParser.load_config_files(call["config_file"]), call["kwargs"]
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
        root = Path(bundle_root).resolve()
        replaces_model = (root / WEIGHTS).is_file() and given.get("initial_bundle") and root != Path.cwd().resolve()
        if root.is_relative_to(BUNDLES.resolve()) or (replaces_model and "bundle_root" not in given):
            raise UserError(f"{bundle_root}: training would overwrite its files. Set bundle_root to a new folder.")
        is_new = not given.get("initial_bundle") and not (Path(bundle_root) / PLAN).is_file()
        check_study(study, same_structures=is_new).report()


def check_kind(option: str, value: Any, default: Any, truth: str = "true or false") -> None:
    """Refuse a value of the wrong kind for a plain knob, which would otherwise fail deep inside a trainer."""
    if value is None or (isinstance(value, str) and value.startswith(CODE)):
        return
    if isinstance(default, bool) and not isinstance(value, bool):
        raise UserError(f"{option}: expected {truth}, not {value!r}.")
    numbers = (int, float, list, tuple)
    if type(default) in numbers and type(value) not in numbers:
        raise UserError(f"{option}: expected a number or a JSON list, such as {json.dumps(default)}, not {value!r}.")
