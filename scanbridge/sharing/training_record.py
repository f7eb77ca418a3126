"""A bundle's `training.json`: the settings that each stage really ran with. Its configs hold the defaults."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from scanbridge import __version__
from scanbridge.common.errors import UserError
from scanbridge.common.files import check_format, read_json, write_json
from scanbridge.common.settings import Settings, numbers_of

FORMAT_VERSION = 1
TRAINING = Path("training.json")

StageRecord = dict[str, Any]


def stage_record(stage: str, settings: Settings) -> StageRecord:
    return {"stage": stage, "scanbridge": __version__, "settings": numbers_of(settings)}


def read_stages(bundle: Path) -> list[StageRecord]:
    """Oldest first. A bundle from before 0.3.0 has none."""
    path = bundle / TRAINING
    if not path.is_file():
        return []
    content = read_json(path)
    check_format(path, content, FORMAT_VERSION)
    try:
        return [
            {"stage": str(s["stage"]), "scanbridge": str(s["scanbridge"]), "settings": numbers_of(s["settings"])}
            for s in content["stages"]
        ]
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path}: is not a list of stages with their settings. Delete it.") from error


def write_stages(bundle: Path, stages: list[StageRecord]) -> None:
    if stages:
        write_json(bundle / TRAINING, {"format_version": FORMAT_VERSION, "stages": stages})
