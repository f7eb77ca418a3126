"""The checksum of a compressed NRRD or MetaImage. ITK ignores it, and returns damaged voxels without an error."""

from __future__ import annotations

import os
import re
import zlib
from pathlib import Path

import numpy as np

from scanbridge.io.volumes.itk_headers import header_fields, is_nrrd, text_header

GZIP = b"\x1f\x8b"
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
PIECE = 2**16  # packed bytes, which unpack to 64 MiB at most


def verify_checksum(path: Path, voxels: np.ndarray) -> None:
    """Raise `zlib.error` or `EOFError` unless the packed data is whole. `voxels` is what ITK made of it."""
    fields = header_fields(path)
    is_packed = fields.get("encoding", "").lower() in ("gz", "gzip") or re.match(
        "[Tt1]", fields.get("compresseddata", "")
    )
    for file, start in _data_files(path, fields) if is_packed else ():
        with file.open("rb") as stream:
            stream.seek(max(start, int(fields.get("headersize", 0))))
            for _ in range(int(fields.get("lineskip", 0))):
                stream.readline()
            packed = stream.read()
        # Most files hold the array's own bytes and end in their checksum, which saves unpacking them again.
        if packed.startswith(GZIP):
            is_confirmed = packed[-8:-4] == zlib.crc32(voxels.data).to_bytes(4, "little")
        else:
            is_confirmed = packed[-4:] == zlib.adler32(voxels.data).to_bytes(4, "big")
        if not is_confirmed:
            _unpack(packed)


def _data_files(path: Path, fields: dict[str, str]) -> list[tuple[Path, int]]:
    """Each with the place at which its data starts. A header may list a file for each slice, or give a pattern."""
    named = fields.get("datafile" if is_nrrd(path) else "elementdatafile", "LOCAL")
    if named.upper() == "LOCAL":
        return [(path, len(text_header(path)))]
    names = [named]
    if named.startswith("LIST"):
        names = os.fsdecode(path.read_bytes()).partition(named)[2].splitlines()
    elif numbered := re.fullmatch(r"(.*%\d*d\S*) +(\d+) +(\d+) +(-?\d+)( \d)?", named):
        first, last, step = map(int, numbered.group(2, 3, 4))
        names = [numbered[1] % number for number in range(first, last + (1 if step > 0 else -1), step)]
    return [(file, 0) for name in names if (file := path.parent / name.strip()).is_file()]


def _unpack(packed: bytes) -> None:
    """zlib compares the checksum at the end of a stream. gzip allows several streams in a row."""
    unpacker = zlib.decompressobj(GZIP_OR_ZLIB)
    for start in range(0, len(packed), PIECE):
        unpacker.decompress(packed[start : start + PIECE])
        while unpacker.eof and (rest := unpacker.unused_data):
            if not GZIP.startswith(rest[:2]):
                return
            unpacker = zlib.decompressobj(GZIP_OR_ZLIB)
            unpacker.decompress(rest)
    if not unpacker.eof:
        raise EOFError("its voxels are missing")
