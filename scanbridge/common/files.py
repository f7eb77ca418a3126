"""Atomic writes, JSON and CSV."""

from __future__ import annotations

import csv
import errno
import hashlib
import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from scanbridge.common.errors import UserError
from scanbridge.common.wording import plain

PathLike = str | os.PathLike[str]

PARTIAL = ".partial-"  # begins the name of every scratch folder
CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EROFS, errno.EACCES)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A temporary folder for what will be moved into `parent`, with the permissions of any new folder there.

    `tempfile`'s folders are their creator's alone, and on Windows whatever is made in one stays so after a move.
    """
    folder = parent / f"{PARTIAL}{secrets.token_hex(6)}"
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with scratch_folder(path.parent) as folder:
            yield folder
    except OSError as error:
        if error.errno not in CANNOT_WRITE:
            raise
        shown = Path(*(part for part in path.parts if not part.startswith(PARTIAL)))
        raise UserError(
            f"{shown}: cannot be written ({error.strerror}). Check the disk's free space and permissions, and repeat "
            "the command. What was written before is intact."
        ) from error


def remove_scratch(folder: Path) -> None:
    """Delete what killed commands left half written. No other command may be using the folder."""
    for scratch in list(folder.rglob(f"{PARTIAL}*")):
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a folder against other runs. The system frees it when the process dies."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout as error:
        raise UserError(f"{folder}: another run is using it. Wait for it, or choose another folder.") from error
    with held:
        remove_scratch(folder)
        yield


@contextmanager
def atomic_files(folder: Path, last: PathLike) -> Iterator[Path]:
    """Yield a scratch folder. Its files replace those in `folder` only once all are whole, and `last` goes last."""
    with _scratch_beside(folder / Path(last).parts[0]) as scratch:
        yield scratch
        files = [file.relative_to(scratch) for file in scratch.rglob("*") if file.is_file()]
        for file in files:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            with (scratch / file).open("r+b") as stream:
                os.fsync(stream.fileno())
        for file in sorted(files, key=lambda file: file == Path(last)):
            (scratch / file).replace(folder / file)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It replaces `path` once it is whole, after any voxel file written beside it."""
    with atomic_files(path.parent, path.name) as scratch:
        yield scratch / path.name


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which becomes the new folder `path` only once it is whole."""
    with _scratch_beside(path) as folder:
        scratch = folder / path.name
        scratch.mkdir()
        yield scratch
        scratch.rename(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror}). Check the path.") from error
    except ValueError as error:
        raise UserError(f"{path}: not valid JSON ({error}). Correct it and save it as UTF-8.") from error
    if not isinstance(content, dict):
        raise UserError(f"{path}: holds a {type(content).__name__}, where a JSON object in braces is expected.")
    return content


def write_json(path: Path, content: Any) -> None:
    """Write ASCII with escapes, since MONAI and nnU-Net read JSON in the system's encoding, which may not be UTF-8."""
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def check_format(path: Path, content: Mapping[str, Any], known: int) -> None:
    """Refuse a stored file that this release cannot promise to understand."""
    version = content.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{path}: has no format_version, so scanbridge did not write it. Check the path.")
    if version > known:
        raise UserError(f"{path}: has format version {version}, and this release reads {known}. Upgrade scanbridge.")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], columns: Sequence[str] = ()) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        if isinstance(value, float):
            return plain(value)
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, columns or list(rows[0]))
        writer.writerow({key: inert(key) for key in writer.fieldnames})
        writer.writerows({key: inert(value) for key, value in row.items()} for row in rows)


def digest(content: Any) -> str:
    """A short, stable hash of JSON-like content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


def file_name(text: str) -> str:
    """A domain's name, or the like, without the signs that some file system forbids or gives a meaning."""
    return re.sub(r'[\\/:*?"<>|]|^\.', "_", text)
