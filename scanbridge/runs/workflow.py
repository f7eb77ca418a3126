"""Running an installed bundle's configs in this process, as `python -m monai.bundle run` would."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from monai.bundle import ConfigWorkflow

from scanbridge.common.errors import unwrapped
from scanbridge.common.files import digest
from scanbridge.installed import installed_bundle
from scanbridge.runs.launch import check_kind, is_code


class Workflow:
    """A bundle's configs, later ones overlaying earlier ones, with some ids set.

    Args:
        ids: parsed like any config, so a string that starts with `$`, `@` or `%` is code.
        values: handed over as they are. Paths and names go here, since users' text must stay text.
    """

    def __init__(
        self, bundle: str, configs: Sequence[str], ids: Mapping[str, Any] | None = None, **values: Any
    ) -> None:
        folder = installed_bundle(bundle) / "configs"
        files = [str(folder / f"{name}.json") for name in configs]
        announcer = logging.getLogger("monai.bundle.workflows")
        announcer.disabled = True  # it would say that it leaves logging alone
        try:
            self._workflow = ConfigWorkflow(files, workflow_type=None, logging_file=False)
        finally:
            announcer.disabled = False
        parser = self._workflow.parser
        parser.update(dict(ids or {}))
        for name, value in values.items():
            # The parser looks into strings, lists and dicts, but not into a function.
            parser[f"_given_{name}"] = lambda value=value: value
            parser[name] = f"$@_given_{name}()"
        self._started = False

    def __contains__(self, name: str) -> bool:
        return name in self._workflow.parser

    def ids(self) -> list[str]:
        return [name for name in self._workflow.parser.get() if not name.startswith("_")]

    def digests(self) -> dict[str, str]:
        return {name: digest(self._workflow.parser[name])[:8] for name in self.ids()}

    def knobs(self) -> list[str]:
        """The ids that hold a plain value, rather than a part or code."""
        values = {name: self._workflow.parser[name] for name in self.ids()}
        return [name for name, value in values.items() if not isinstance(value, dict | list) and not is_code(value)]

    def check_value(self, name: str, value: Any) -> None:
        check_kind(f"--set {name}", value, self._workflow.parser[name])

    def __getitem__(self, name: str) -> Any:
        """The object that the configs build under an id."""
        return self._call(self._workflow.parser.get_parsed_content, name)

    def run(self) -> None:
        self._call(self._workflow.run)

    def _call(self, action: Any, *args: Any) -> Any:
        with unwrapped():
            if not self._started:
                self._workflow.initialize()
                self._started = True
            return action(*args)
