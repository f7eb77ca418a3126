"""Atomic writes, JSON and CSV."""

from __future__ import annotations

import csv
import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scanbridge.errors import UserError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write. It replaces `path` only once it is whole, with any files written beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        scratch = Path(folder) / path.name
        yield scratch
        # The named file goes last, so that a header never appears before its voxels.
        for written in sorted(Path(folder).iterdir(), key=lambda file: file == scratch):
            with written.open("r+b") as stream:
                os.fsync(stream.fileno())
            written.replace(path.parent / written.name)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which becomes the new folder `path` only once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        scratch = Path(folder) / path.name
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
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def check_format(path: Path, content: Mapping[str, Any], known: int) -> None:
    """Refuse a stored file that this release cannot promise to understand."""
    version = content.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{path}: has no format_version, so scanbridge did not write it. Check the path.")
    if version > known:
        raise UserError(f"{path}: has format version {version}, and this release reads {known}. Upgrade scanbridge.")


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value

    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(rows[0]))
        writer.writeheader()
        writer.writerows({key: inert(value) for key, value in row.items()} for row in rows)


def digest(content: Any) -> str:
    """A short, stable hash of JSON-like content."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]
