"""Keeping results from overwriting anything but earlier, untouched results.

Masks are named like their scans and labels, and people correct them in place, so a slip in `--out` or a repeated
command could otherwise destroy work. A hidden ledger in the folder holds a hash of each file that we wrote there.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from scanbridge.errors import UserError
from scanbridge.io.formats import content_digest

# One hash a line, appended after each write. A later format would take another name.
LEDGER = ".scanbridge-outputs-v1"


def require_writable(folder: Path, outputs: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
    """Refuse if one of `outputs` is an input, or a file that is not as we left it."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder}: is a file. Give a folder for the results.")
    ours, read = _written(folder), {path.resolve() for path in inputs}
    for path in outputs:
        if path.resolve() in read:
            raise UserError(f"{path}: is an input, and its result would overwrite it. Choose another --out.")
        if path.exists() and content_digest(path) not in ours:
            raise UserError(
                f"{path}: exists, and scanbridge did not write it or it has changed since. "
                "Move it, or choose another --out."
            )


def note_written(folder: Path, *outputs: Path) -> None:
    with (folder / LEDGER).open("a", encoding="ascii") as ledger:
        ledger.writelines(f"{content_digest(path)}\n" for path in outputs)


def remove_outdated(folder: Path, output: Path) -> None:
    """Delete an earlier result that no longer fits those beside it, unless someone has changed it."""
    if output.is_file() and content_digest(output) in _written(folder):
        output.unlink()


def _written(folder: Path) -> set[str]:
    ledger = folder / LEDGER
    return set(ledger.read_text(encoding="ascii").split()) if ledger.is_file() else set()
