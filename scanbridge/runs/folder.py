"""The run folder: its layout, its lock, and the record that decides whether a command may resume it."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from scanbridge import __version__
from scanbridge.common.errors import UserError
from scanbridge.common.files import check_format, locked, read_json, write_json
from scanbridge.common.stored import PLAN, RUN_RECORD
from scanbridge.planning.plan import Plan

FORMAT_VERSION = 2  # version 1 had no `configs`
# The ids of earlier releases that have another name now, or none.
FORMER_IDS: dict[str, str | None] = {"network_trust": "network_weight", "usual_sureness": "usual_confidence"}
FORMER_IDS |= dict.fromkeys(("anchor", "tolerance", "least_share", "settling_share"))

Digests = dict[str, dict[str, str]]  # by stage and config id


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.bundle = self.path / "bundle"
        self.cache = self.path / "cache"
        self.stages = self.path / "stages"
        self.masks = self.path / "masks"
        self.scores = self.path / "scores"

    def require_usable(self) -> None:
        if self.path.is_file() or (
            self.path.is_dir()
            and not (self.path / RUN_RECORD).is_file()
            and any(not entry.name.startswith(".") for entry in self.path.iterdir())
        ):
            raise UserError(f"{self.path}: exists and is not a run. Give --out a new or empty folder.")

    def locked(self) -> AbstractContextManager[None]:
        """Hold the folder against other runs."""
        return locked(self.path)

    def plan_file(self, stage: str) -> Path:
        return self.stages / stage / PLAN

    def plan_of(self, stage: str) -> Plan:
        if not self.plan_file(stage).is_file():
            raise UserError(f"{self.path}: its stages were deleted, so it cannot be repeated. Choose a new --out.")
        return Plan.load(self.plan_file(stage))

    def in_todays_ids(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """A `--set` for this run. One of an earlier release may go on with the ids that it was started with."""
        if not self.is_of_another_release:
            return dict(overrides)
        parts = ((*key.rpartition("."), value) for key, value in overrides.items())
        return {stage + dot + new: value for stage, dot, old, value in parts if (new := FORMER_IDS.get(old, old))}

    @property
    def has_progress(self) -> bool:
        """A run that failed before its first step holds nothing to protect, so a corrected command may reuse it."""
        return (self.path / RUN_RECORD).is_file() and (self.bundle.exists() or any(self.stages.glob("*/checkpoint.pt")))

    @property
    def is_of_another_release(self) -> bool:
        return self.has_progress and self.record()["scanbridge"] != __version__

    def record(self) -> dict[str, Any]:
        """`settings`, and once they are fixed the `steps` of each stage."""
        record = read_json(self.path / RUN_RECORD)
        check_format(self.path / RUN_RECORD, record, FORMAT_VERSION)
        return record

    def save_record(self, settings: dict[str, Any], configs: Digests, steps: dict[str, int] | None) -> None:
        record = {"format_version": FORMAT_VERSION, "scanbridge": __version__, "settings": settings, "steps": steps}
        write_json(self.path / RUN_RECORD, record | {"configs": configs})

    def require_same(self, settings: dict[str, Any], configs: Digests) -> dict[str, int]:
        """Returns the steps of each stage."""
        record = self.record()
        started_with = record["settings"] | {"--set": self.in_todays_ids(record["settings"]["--set"])}
        self._require_same_settings(started_with, settings)
        # Another release has other configs, and its checkpoints compare them.
        for stage, digests in configs.items() if record["scanbridge"] == __version__ else ():
            stored = record["configs"].get(stage, {})
            if edited := [name for name in stored | digests if stored.get(name) != digests.get(name)]:
                raise UserError(
                    f"{self.path}: was started before {edited[0]} was edited in the configs of its stage {stage}. "
                    "Undo the edit to resume it, or choose a new --out."
                )
        return record["steps"]  # type: ignore[no-any-return]

    def _require_same_settings(self, stored: dict[str, Any], settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            if stored.get(name) != value:
                change = "other data" if name == "data" else f"{name} {_shown(stored.get(name))}, not {_shown(value)}"
                raise UserError(
                    f"{self.path}: was started with {change}. Repeat the first command to resume it, or choose a new "
                    f"--out; add --from {self.path} to go on from its finished model."
                )


def _shown(setting: Any) -> str:
    return "unset" if setting is None else str(setting)
