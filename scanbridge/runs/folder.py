"""The run folder: its layout, its lock, and the record that decides whether a command may resume it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scanbridge import __version__
from scanbridge.common.errors import UserError
from scanbridge.common.files import check_format, locked, read_json, write_json
from scanbridge.common.stored import RUN_RECORD

FORMAT_VERSION = 2  # version 1 had no `configs`

Digests = dict[str, dict[str, str]]  # by stage and config id


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.bundle = self.path / "bundle"
        self.cache = self.path / "cache"
        self.stages = self.path / "stages"
        self.masks = self.path / "masks"
        self.scores = self.path / "scores"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder, which must be new, empty or a run, against other runs."""
        if self.path.is_file() or (
            self.path.is_dir()
            and not (self.path / RUN_RECORD).is_file()
            and any(not entry.name.startswith(".") for entry in self.path.iterdir())
        ):
            raise UserError(f"{self.path}: exists and is not a run. Give --out a new or empty folder.")
        with locked(self.path):
            yield

    @property
    def has_progress(self) -> bool:
        """A run that failed before its first step holds nothing to protect, so a corrected command may reuse it."""
        return (self.path / RUN_RECORD).is_file() and (self.bundle.exists() or any(self.stages.glob("*/checkpoint.pt")))

    def record(self) -> dict[str, Any] | None:
        """`settings`, and once they are fixed the `steps` of each stage. None before the run starts."""
        if not (self.path / RUN_RECORD).is_file():
            return None
        record = read_json(self.path / RUN_RECORD)
        check_format(self.path / RUN_RECORD, record, FORMAT_VERSION)
        return record

    def save_record(self, settings: dict[str, Any], configs: Digests, steps: dict[str, int] | None) -> None:
        record = {"format_version": FORMAT_VERSION, "scanbridge": __version__, "settings": settings, "steps": steps}
        write_json(self.path / RUN_RECORD, record | {"configs": configs})

    def require_same(self, record: dict[str, Any], settings: dict[str, Any], configs: Digests) -> None:
        self._require_same_settings(record["settings"], settings)
        if record["scanbridge"] != __version__:  # another release has other configs, and its checkpoints compare them
            return
        for stage, digests in configs.items():
            stored = record["configs"].get(stage, {})
            if edited := [name for name in stored | digests if stored.get(name) != digests.get(name)]:
                raise UserError(
                    f"{self.path}: was started before {edited[0]} was edited in the configs of its stage {stage}. "
                    "Undo the edit to resume it, or choose a new --out."
                )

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
