"""Bundles as zip files."""

from __future__ import annotations

import atexit
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from scanbridge.common.errors import UserError
from scanbridge.common.files import atomic
from scanbridge.common.stored import PLAN, WEIGHTS
from scanbridge.sharing.bundle_writer import DATA_FILES

MOST_BYTES = 8 * 2**30  # unpacked
MOST_TEXT_BYTES = 16 * 2**20


def pack(bundle: Path, path: Path) -> None:
    """MONAI's `download` expects one folder inside, named like the zip."""
    with atomic(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(file for file in bundle.rglob("*") if file.is_file()):
            archive.write(file, path.stem / file.relative_to(bundle))


def unpack(path: Path) -> Path:
    """A folder with the zip's plan, weights and texts, until this process ends.

    They are written under our own names, so no name in the zip decides where anything goes.
    """
    scratch = tempfile.mkdtemp(prefix="scanbridge-")
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    folder = Path(scratch) / path.name
    try:
        with zipfile.ZipFile(path) as archive:
            for file, member in _data_members(archive, path).items():
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(member) as packed, (folder / file).open("wb") as unpacked:
                    shutil.copyfileobj(packed, unpacked)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path}: not a bundle's zip, or damaged ({error}). Give the whole bundle.") from error
    return folder


def _data_members(archive: zipfile.ZipFile, path: Path) -> dict[Path, zipfile.ZipInfo]:
    """Those of the outermost bundle, since a zipped run also holds its stages'."""
    members = {PurePosixPath(member.filename.replace("\\", "/")): member for member in archive.infolist()}
    if stray := next((name for name in members if name.is_absolute() or ".." in name.parts), None):
        raise UserError(f"{path}: names a file outside its own folder, {stray}. Do not use it.")
    roots = [name.parent for name in members if name.name == PLAN and name.parent / WEIGHTS.as_posix() in members]
    outermost = [root for root in roots if len(root.parts) == min(len(other.parts) for other in roots)]
    if len(outermost) != 1:
        raise UserError(f"{path}: holds {len(outermost)} models with a {PLAN}. Make a zip of one with export.")
    found = {file: members[name] for file in DATA_FILES if (name := outermost[0] / file.as_posix()) in members}
    for file, member in found.items():
        check_size(f"{path}: its {file}", file, member.file_size)  # zipfile reads no more than this
    return found


def check_size(subject: str, file: Path, size: int) -> None:
    most = MOST_BYTES if file == WEIGHTS else MOST_TEXT_BYTES
    if size > most:
        raise UserError(f"{subject} has {size:,} bytes, over the limit of {most:,}. Check where it came from.")
