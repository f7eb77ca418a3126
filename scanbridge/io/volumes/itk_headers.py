"""What the text header of an NRRD or MetaImage says, and leaves unsaid. ITK fills the gaps without telling."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import numpy as np

from scanbridge.io.formats import suffix_of
from scanbridge.io.scan import Scan, unoriented, unsized, with_warning

LONGEST_HEADER = 2**20  # bytes
MM_PER_UNIT = {"m": 1000.0, "cm": 10.0} | dict.fromkeys(("um", "µm", "μm", "micron", "microns", "micrometer"), 0.001)
ANATOMICAL_SPACE = re.compile(r"ras|las|lps|right|left", re.IGNORECASE)
META_MATRIX = ("transformmatrix", "orientation", "rotation")  # three names for one field


def is_nrrd(path: Path) -> bool:
    return suffix_of(path).endswith((".nrrd", ".nhdr"))


def header_fields(path: Path) -> dict[str, str]:
    """By their names in lower case and without spaces."""
    with path.open("rb") as stream:
        start = stream.read(LONGEST_HEADER)
    end, sign = (rb"\r?\n\r?\n", ": ") if is_nrrd(path) else (rb"ElementDataFile", "=")
    lines = re.split(end, start, maxsplit=1)[0].decode(errors="replace").splitlines()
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
    declared = _nrrd(scan, fields) if is_nrrd(path) else _metaimage(scan, fields)
    return declared if np.allclose(declared.affine, scan.affine) else replace(declared, other_affines=(scan.affine,))


def _nrrd(scan: Scan, fields: dict[str, str]) -> Scan:
    if "spacedirections" in fields:
        scan = _in_millimetres(scan, fields.get("spaceunits", ""))
        scan = unsized(scan, range(fields["spacedirections"].count("("), 3))
        return scan if ANATOMICAL_SPACE.match(fields.get("space", "")) else unoriented(scan)
    kinds = (fields.get("kinds") or missing_kinds(fields) or "domain " * 3).lower().split()
    steps = zip(fields.get("spacings", "").lower().split(), kinds, strict=False)
    known = [step != "nan" for step, kind in steps if kind in ("domain", "space", "???", "none")] + [False] * 3
    scan = _in_millimetres(scan, fields.get("units", "")) if any(known) else scan
    return unoriented(unsized(scan, [axis for axis in range(3) if not known[axis]]))


def _metaimage(scan: Scan, fields: dict[str, str]) -> Scan:
    slope = float(fields.get("elementtointensityfunctionslope", 1))
    offset = float(fields.get("elementtointensityfunctionoffset", 0))
    if (slope, offset) != (1, 0):
        scan = replace(scan, voxels=scan.voxels * np.float32(slope) + np.float32(offset))
    steps = (fields.get("elementspacing") or fields.get("elementsize", "")).split()
    scan = unsized(_in_millimetres(scan, fields.get("distanceunits", "")) if steps else scan, range(len(steps), 3))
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


def _in_millimetres(scan: Scan, units: str) -> Scan:
    factors = [MM_PER_UNIT.get(unit, 1.0) for unit in re.findall(r'[^"\s]+', units.lower())]
    factors = factors * 3 if len(factors) == 1 else factors + [1.0] * 3
    return replace(scan, affine=np.diag([*factors[:3], 1]) @ scan.affine)
