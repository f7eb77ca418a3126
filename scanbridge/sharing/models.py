"""From a MODEL argument to a bundle folder. The code for zips and for the hub is imported only for such a MODEL."""

from __future__ import annotations

from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike
from scanbridge.common.stored import PLAN, RUN_RECORD, WEIGHTS
from scanbridge.installed import pretrained_bundles
from scanbridge.planning.plan import Plan


def is_hub_address(model: PathLike) -> bool:
    return str(model).startswith("hf:/")


def find_bundle(model: PathLike, translator: bool | None = False) -> Path:
    """The bundle folder of a MODEL, of the kind given unless that is None."""
    folder = _folder_of(model)
    if translator not in (None, Plan.of_bundle(folder).is_translator):
        kind, command = ("segmenter", "segment") if translator else ("translator", "translate")
        raise UserError(f"{model}: is a {kind}. Use it with scanbridge {command}.")
    return folder


def _folder_of(model: PathLike) -> Path:
    """A user's own model wins over a pretrained one's name."""
    if is_hub_address(model):
        from scanbridge.sharing import hub

        return hub.download(model)
    path, pretrained = Path(model).expanduser().absolute(), pretrained_bundles()
    if path.is_file():
        from scanbridge.sharing import archive

        return archive.unpack(path)
    for folder in (path / "bundle", path):
        if (folder / PLAN).is_file() and ((folder / "configs").is_dir() or (folder / WEIGHTS).is_file()):
            return folder
    if (path / RUN_RECORD).is_file():
        raise UserError(f"{path}: the run has not finished. Repeat its command to resume it.")
    if str(model) in pretrained:
        return pretrained[str(model)]
    raise UserError(
        f"{path}: not a run, a bundle folder or a zip. Give the --out of a training command or of export, "
        f"hf://owner/name, or a pretrained model: {', '.join(pretrained)}."
    )
