"""Keeping results from overwriting anything but earlier, untouched results.

Masks are named like their scans and labels, and people correct them in place, so a slip in `--out` or a repeated
command could otherwise destroy work. A hidden ledger in the folder holds a hash of each file that we wrote there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from scanbridge.common.errors import UserError
from scanbridge.common.files import atomic
from scanbridge.io.formats import DETACHED, content_digest, suffix_of
from scanbridge.io.volumes.itk_files import voxel_file

# One hash a line, appended before its file appears. A later format would take another name.
LEDGER = ".scanbridge-outputs-v1"


def require_writable(folder: Path, outputs: Sequence[Path], inputs: Sequence[Path] = ()) -> None:
    """Refuse if one of `outputs` is an input, or a file that is not as we left it."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder}: is a file. Give a folder for the results.")
    ours, read = _written(folder), {path.resolve() for path in inputs}
    # A header's hash covers its voxels, but a file of their name may lie there without one.
    strays = [voxel_file(path) for path in outputs if suffix_of(path) in DETACHED and not path.exists()]
    for path in [*outputs, *strays]:
        if path.resolve() in read:
            raise UserError(f"{path}: is an input, and its result would overwrite it. Choose another --out.")
        if path.exists() and content_digest(path) not in ours:
            raise UserError(
                f"{path}: exists, and scanbridge did not write it or it has changed since. "
                "Move it, or choose another --out."
            )


@contextmanager
def recorded(folder: Path, path: Path) -> Iterator[Path]:
    """Like `atomic`, for a result in `folder`. Whenever a command is killed, its repeat knows the results as ours."""
    with atomic(path) as scratch:
        yield scratch
        record(folder, list(scratch.parent.iterdir()))


def record(folder: Path, files: Sequence[Path]) -> None:
    """Note as ours the files that are about to appear in `folder`."""
    with (folder / LEDGER).open("a", encoding="ascii") as ledger:
        ledger.writelines(f"{content_digest(file)}\n" for file in files)


def in_turn(folder: Path) -> FileLock:
    """Hold it while reading and rewriting a file that other commands in the same folder rewrite too."""
    require_writable(folder, [])
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".scanbridge-lock")


def remove_outdated(folder: Path, output: Path) -> None:
    """Delete an earlier result that no longer fits those beside it, unless someone has changed it."""
    if output.is_file() and content_digest(output) in _written(folder):
        output.unlink()


def _written(folder: Path) -> str:
    """Searched as text, since a full disk may have left half a line."""
    ledger = folder / LEDGER
    return ledger.read_text(encoding="ascii") if ledger.is_file() else ""
