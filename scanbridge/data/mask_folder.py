"""A folder of masks, with the table that names their values and the list that says which model made each."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scanbridge.common.errors import UserError
from scanbridge.common.files import atomic_files, check_format, digest, read_json, write_csv, write_json
from scanbridge.data.dataset import Structure
from scanbridge.data.labels.table import TABLE, read_label_table, write_label_table
from scanbridge.io.formats import content_digest, stem_of, suffix_of, visible_entries
from scanbridge.io.mask_formats import MASK_FORMATS, cases_in_formats, format_paths, require_format, write_format
from scanbridge.io.outputs import in_turn, record, remove_outdated, require_writable
from scanbridge.io.scan import Scan
from scanbridge.io.writing import output_path, write_like

# Version 1 had no `model`, `flags`, `scores` and `coverage`. Up to version 2, a picture had an `ml` of nulls.
FORMAT_VERSION = 3
UNITS = ("ml", "pixels")  # a row has its structures' sizes under one of these keys
REVIEW, REVIEW_TABLE = "review.json", "review.csv"
COVERAGE = {"cut": "is cut by the scan's edge", "outside": "lies outside the scan"}

Row = dict[str, Any]


class MaskFolder:
    """Several commands may write here at once, and any may be killed. No mask is ever without its row and its table.

    Args:
        format: one of `MASK_FORMATS`, in which each mask is written as well.
    """

    def __init__(self, path: Path, structures: Sequence[Structure], format: str | None = None) -> None:
        self.path, self.structures, self.format = path, structures, format
        self.names = {structure.values[0]: structure.name for structure in structures}

    def preview_path(self, case: str) -> Path:
        return self.path / "previews" / f"{case}.png"

    def uncertainty_path(self, case: str, image: Path) -> Path:
        return output_path(self.path / "uncertainty", case, image)

    def prepare(self, images: Mapping[str, Sequence[Path]]) -> None:
        """Refuse now what `add` would refuse for these cases' files, and drop the rows of masks that were deleted."""
        if self.format:
            require_format(self.format, [files[0] for files in images.values()])
        with in_turn(self.path):
            rows = self._checked_rows(images)
            if (self.path / REVIEW).is_file():
                with self._replacing(REVIEW) as scratch:
                    self._write_list(scratch, rows)

    def add(self, row: Row, mask: Scan, image: Path, *more: Path) -> Path:
        """Write a mask with its row, in place of any earlier mask of that scan. `more` are its further channels."""
        case = row["case"]
        path = output_path(self.path, case, image)
        with in_turn(self.path):
            rows, identity = self._checked_rows({case: (image, *more)}), _identity(image, *more)
            is_same_scan = rows.get(case, {}).get("scan") == identity
            rows[case] = _with_defaults(row) | {"scan": identity}
            with self._replacing(path.name) as scratch:
                write_like(mask, image, scratch / path.name)
                write_label_table(scratch, self.structures)
                self._write_list(scratch, rows)
                outdated = [self.preview_path(case), self.uncertainty_path(case, image), path]
                # Asking for a second format keeps the first, as long as both show the same mask.
                if not (is_same_scan and path.exists() and content_digest(path) == content_digest(scratch / path.name)):
                    outdated = self._format_paths(MASK_FORMATS, case, image) + outdated
                # The old mask goes before the new row comes, so that no moment pairs the two.
                for file in outdated:
                    remove_outdated(self.path, file)
            if self.format:
                with self._replacing(self.format) as scratch:
                    write_format(scratch, self.format, case, self.names, image, mask)
        return path

    def _format_paths(self, formats: Iterable[str | None], case: str, image: Path) -> list[Path]:
        return [path for each in formats if each for path in format_paths(self.path, each, case, self.names, image)]

    @contextmanager
    def _replacing(self, last: str) -> Iterator[Path]:
        with atomic_files(self.path, last) as scratch:
            yield scratch
            record(self.path, [file for file in scratch.rglob("*") if file.is_file()])

    def _checked_rows(self, images: Mapping[str, Sequence[Path]]) -> dict[str, Row]:
        """The rows of the masks that are there, once it is clear that these cases' masks may join them."""
        masks = [output_path(self.path, case, files[0]) for case, files in images.items()]
        masks += [path for case, files in images.items() for path in self._format_paths([self.format], case, files[0])]
        lists = [self.path / name for name in (TABLE, REVIEW, REVIEW_TABLE)]
        require_writable(self.path, masks + lists, [file for files in images.values() for file in files])
        table, present = read_label_table(self.path), _masks_in(self.path)
        if present and table and set(table) != set(self.structures):
            raise UserError(
                f"{self.path}: holds another model's masks, whose values mean other structures. "
                "Choose another --out, or delete those masks in all their formats."
            )
        rows = {row["case"]: row for row in read_review(self.path)}
        for case, files in images.items():
            if "scan" in rows.get(case, {}) and not {*rows[case]["scan"]} & {*_identity(*files)}:
                raise UserError(
                    f"{present[case]}: is the mask of another scan with the name of {files[0]}. "
                    "Rename the scan, or choose another --out."
                )
        return rows

    def _write_list(self, scratch: Path, by_case: dict[str, Row]) -> None:
        rows = sorted(by_case.values(), key=lambda row: row["confidence"])
        write_json(scratch / REVIEW, {"format_version": FORMAT_VERSION, "cases": rows})
        units = [unit for unit in UNITS if any(unit in row for row in rows)]
        lines = [self._line(row, units) for row in rows]
        write_csv(scratch / REVIEW_TABLE, lines, list(self._line(_with_defaults({}), units)))

    def _line(self, row: Row, units: Sequence[str]) -> Row:
        names = [structure.name for structure in self.structures]
        return (
            {column: row.get(column) for column in ("case", "domain", "confidence", "unfamiliar")}
            | {f"{name} ({unit})": row.get(unit, {}).get(name) for unit in units for name in names}
            | {"model": row["model"], "flags": "; ".join(row["flags"])}
            | {f"{name} (score)": row["scores"].get(name) for name in names}
            | {"coverage": "; ".join(f"{name} {COVERAGE[part]}" for name, part in row["coverage"].items())}
        )


def _with_defaults(row: Row) -> Row:
    return {"model": None, "flags": [], "scores": {}, "coverage": {}} | row


def _upgraded(row: Row) -> Row:
    """A row of any released version."""
    if None in row.get("ml", {}).values():
        row = {"pixels" if key == "ml" else key: value for key, value in row.items()}
    return _with_defaults(row)


def sizes_in(row: Mapping[str, Any]) -> tuple[str, dict[str, float | None]]:
    """A row's unit, and each structure's size in it."""
    unit = "pixels" if "pixels" in row else "ml"
    return unit, row[unit]


def _masks_in(folder: Path) -> dict[str, Path]:
    """By case. A mask is still there if only one of its further formats has been kept."""
    return cases_in_formats(folder) | {stem_of(file): file for file in visible_entries(folder) if suffix_of(file)}


def _identity(scan: Path, *more: Path) -> list[str]:
    """Hashes of its place and of its content. A scan that was moved, or exported again, keeps one of them."""
    return [digest(str(scan.resolve())), content_digest(scan, *more)]


def read_review(folder: Path) -> list[Row]:
    """The rows of the masks that a folder holds, least confident first."""
    if not (folder / REVIEW).is_file():
        return []
    content, present = read_json(folder / REVIEW), _masks_in(folder)
    check_format(folder / REVIEW, content, FORMAT_VERSION)
    return [_upgraded(row) for row in content["cases"] if row["case"] in present]
