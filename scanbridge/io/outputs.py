"""Keeping results from overwriting anything but earlier results."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from scanbridge.errors import UserError
from scanbridge.files import read_json, write_json

LEDGER = ".scanbridge-outputs.json"


def claim_outputs(folder: Path, outputs: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
    """Note in `folder` that `outputs` are ours, or refuse if one is an input or someone else's file.

    Masks are named like their scans and labels, so a slip in `--out` would otherwise destroy those.
    """
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder}: is a file. Give a folder for the results.")
    ledger = folder / LEDGER
    ours = set(read_json(ledger).get("files", ())) if ledger.is_file() else set()
    read = {path.resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in read:
            raise UserError(f"{path}: is an input, and its result would overwrite it. Choose another --out.")
        if path.exists() and path.relative_to(folder).as_posix() not in ours:
            raise UserError(f"{path}: exists, and scanbridge did not write it. Move it, or choose another --out.")
    names = ours | {path.relative_to(folder).as_posix() for path in outputs}
    write_json(ledger, {"format_version": 1, "files": sorted(names)})
