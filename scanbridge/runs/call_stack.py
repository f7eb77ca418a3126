"""What MONAI does not tell a config, read from the calls in progress. No other module relies on MONAI's insides.

A config is told neither where it lies, nor which ids the user set, nor what it holds. Without this module,
`bundle_root` would have no default, a misspelt id would be ignored, and a checkpoint could not list its settings.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

import monai
from monai.bundle import ConfigParser, ConfigWorkflow, create_workflow

T = TypeVar("T")


class MonaiChangedError(RuntimeError):
    def __init__(self, missing: str) -> None:
        super().__init__(
            f"MONAI {monai.__version__} works differently from what {__name__} expects: {missing} is not found. "
            "Install the MONAI release that scanbridge requires."
        )


def _frames() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        yield frame


def _caller(kind: type[T]) -> T | None:
    return next((own for frame in _frames() if isinstance(own := frame.f_locals.get("self"), kind)), None)


def _comes_through(module: str) -> bool:
    return any(frame.f_globals.get("__name__") == module for frame in _frames())


def config_folder() -> Path | None:
    """The folder of the first config file. None under a bare `ConfigParser`, which may have no file."""
    workflow = _caller(ConfigWorkflow)
    if workflow is None and not _comes_through(ConfigWorkflow.__module__):
        return None
    if workflow is None or not hasattr(workflow, "config_root_path"):
        raise MonaiChangedError("ConfigWorkflow.config_root_path")
    return workflow.config_root_path.absolute()


def launch_arguments() -> tuple[Any, dict[str, Any]] | None:
    """The config files and the further ids that `monai.bundle.run` or `load` was given. None under any other caller."""
    call = next((frame.f_locals for frame in _frames() if frame.f_code is create_workflow.__code__), None)
    if call is None and not _comes_through(create_workflow.__module__):
        return None
    if call is None or not {"config_file", "kwargs"} <= call.keys():
        raise MonaiChangedError("the call of create_workflow(config_file, **kwargs)")
    return None if call["config_file"] is None else (call["config_file"], call["kwargs"])


def running_config() -> dict[str, Any]:
    """The config that is being parsed, with its overlays and the user's ids."""
    parser = _caller(ConfigParser)
    if parser is None:
        raise MonaiChangedError("a ConfigParser at work")
    return parser.get()  # type: ignore[no-any-return]
