"""What the text header of an NRRD or MetaImage says, and leaves unsaid. ITK fills the gaps without telling."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from scanbridge.io.formats import ITK_VOLUMES, suffix_of
from scanbridge.io.scan import Scan, unoriented, unsized, with_warning
from scanbridge.io.units import MILLIMETRES, unit_symbol

LONGEST_HEADER = 2**20  # bytes
ANATOMICAL_SPACE = re.compile(r"ras|las|lps|right|left", re.IGNORECASE)
META_MATRIX = ("transformmatrix", "orientation", "rotation")  # three names for one field


def is_nrrd(path: Path) -> bool:
    return suffix_of(path).endswith((".nrrd", ".nhdr"))


def text_header(path: Path) -> bytes:
    """Up to where the voxels start, if they are in the same file."""
    with path.open("rb") as stream:
        start = stream.read(LONGEST_HEADER)
    end = re.search(rb"\r?\n\r?\n" if is_nrrd(path) else rb"ElementDataFile.*\n", start)
    return start[: end.end()] if end else start


def header_fields(path: Path) -> dict[str, str]:
    """By their names in lower case and without spaces."""
    lines, sign = text_header(path).decode(errors="replace").splitlines(), ": " if is_nrrd(path) else "="
    parts = (line.partition(sign) for line in lines if sign in line and not line.startswith("#"))
    return {name.replace(" ", "").lower(): value.strip() for name, _, value in parts}


def missing_kinds(fields: dict[str, str]) -> str | None:
    """The `kinds` by which ITK would find the channel axis, for a 4D NRRD that leaves them out."""
    if "kinds" in fields or fields.get("dimension") != "4":
        return None
    steps = re.findall(r"\(.*?\)|\S+", (fields.get("spacedirections") or fields.get("spacings", "")).lower())
    is_channel = [step in ("none", "nan") for step in steps] or [fields.get("sizes", "").startswith("1 "), *[False] * 3]
    return " ".join("list" if each else "domain" for each in is_channel) if sum(is_channel) == 1 else None


def as_declared(scan: Scan, path: Path) -> Scan:
    """Complete what ITK has read with the fields that it ignores, and say what the header lacks."""
    fields = header_fields(path)
    declared = in_millimetres(scan, path)
    declared = _nrrd(declared, fields) if is_nrrd(path) else _metaimage(declared, fields)
    return declared if np.allclose(declared.affine, scan.affine) else replace(declared, other_affines=(scan.affine,))


def _nrrd(scan: Scan, fields: dict[str, str]) -> Scan:
    if "spacedirections" in fields:
        scan = unsized(scan, range(fields["spacedirections"].count("("), 3))
        return scan if ANATOMICAL_SPACE.match(fields.get("space", "")) else unoriented(scan)
    known = [step != "nan" for step in _of_space(fields.get("spacings", "").lower().split(), fields)] + [False] * 3
    return unoriented(unsized(scan, [axis for axis in range(3) if not known[axis]]))


def _of_space(values: list[str], fields: dict[str, str]) -> list[str]:
    """Of an NRRD's values for each axis, those that are not of channels or time."""
    kinds = (fields.get("kinds") or missing_kinds(fields) or "domain " * 3).lower().split()
    return [value for value, kind in zip(values, kinds, strict=False) if kind in ("domain", "space", "???", "none")]


def _metaimage(scan: Scan, fields: dict[str, str]) -> Scan:
    slope = float(fields.get("elementtointensityfunctionslope", 1))
    offset = float(fields.get("elementtointensityfunctionoffset", 0))
    if (slope, offset) != (1, 0):
        scan = replace(scan, voxels=scan.voxels * np.float32(slope) + np.float32(offset))
    steps = (fields.get("elementspacing") or fields.get("elementsize", "")).split()
    scan = unsized(scan, range(len(steps), 3))
    letters = fields.get("anatomicalorientation", "").upper()
    if letters == "RAI" or any(name in fields for name in META_MATRIX):
        return scan
    if not re.fullmatch(r"(?=.*[RL])(?=.*[AP])(?=.*[SI])...", letters):
        return unoriented(scan)
    # Each letter is the side at which an axis starts, and not the one that it runs to.
    ends = nib.orientations.axcodes2ornt(letters, ("RL", "AP", "SI"))
    affine = scan.affine.copy()
    affine[:3, :3] = np.eye(3)[:, ends[:, 0].astype(int)] * ends[:, 1] * scan.spacing
    codes = "".join(nib.aff2axcodes(affine))
    warning = (
        f"has no TransformMatrix, so by its AnatomicalOrientation it is taken to be {codes}. Check left and right."
    )
    return with_warning(replace(scan, affine=affine), warning)


def declared_units(path: Path) -> list[str]:
    """The unit along x, y and z, as a key of `MILLIMETRES` if it is a known length. Any other file has millimetres."""
    fields = header_fields(path) if suffix_of(path) in ITK_VOLUMES and path.is_file() else {}

    def names_in(field: str) -> list[str]:
        return [name.strip('"') for name in re.findall(r'".*?"|\S+', fields.get(field, ""))]

    names = names_in("spaceunits") or _of_space(names_in("units"), fields) or names_in("distanceunits")
    names = names * 3 if len(names) == 1 else [*names, "", "", ""]
    return [unit_symbol(name) or name if name.strip("? ") else "mm" for name in names[:3]]


def in_millimetres(scan: Scan, path: Path) -> Scan:
    """Programs that are built on ITK ignore the unit, and so leave it out of the labels that they save."""
    units = declared_units(path)
    if unknown := [unit for unit, size in zip(units, scan.shape, strict=True) if unit not in MILLIMETRES and size > 1]:
        warning = f"gives its voxel size in {unknown[0]!r}, so no length or volume is known. Save it in millimetres."
        return with_warning(replace(scan, has_size=False), warning)
    if (factors := [MILLIMETRES.get(unit, 1.0) for unit in units]) == [1.0] * 3:
        return scan
    return replace(scan, affine=np.diag([*factors, 1]) @ scan.affine, other_affines=(scan.affine,))


def declare_units(path: Path, units: list[str]) -> None:
    """Add a unit for each axis to a header that ITK has written, since it writes none. A MetaImage has one for all."""
    if is_nrrd(path):
        line, before = "space units: " + " ".join(f'"{unit}"' for unit in units), b"\nspace directions:"
    else:
        line, before = f"DistanceUnits = {units[0]}", b"\nDimSize"
    path.write_bytes(path.read_bytes().replace(before, b"\n" + line.encode() + before, 1))
