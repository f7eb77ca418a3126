"""A folder's `dataset.json`, as the Decathlon and nnU-Net write it: its label table, and what its scans are."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from scanbridge.common.errors import UserError
from scanbridge.common.files import read_json, write_json
from scanbridge.data.dataset import Structure, structure_key
from scanbridge.io.channels import numbered
from scanbridge.io.formats import stem_of
from scanbridge.io.pictures.mask_colours import colour_value

TABLE, BIDS_TABLE = "dataset.json", "dseg.tsv"


def read_label_table(folder: Path) -> tuple[Structure, ...]:
    """The structures that a folder's `dataset.json` declares, by value. Empty without such a file."""
    return table_in(folder / TABLE) if (folder / TABLE).is_file() else ()


def table_near(labels: Sequence[Path], root: Path) -> tuple[Structure, ...]:
    """From a `dataset.json` or BIDS's `dseg.tsv` in the first label's folder, or in one above it up to `root`."""
    for label in labels[:1]:
        for folder in (folder for folder in label.parents if folder.is_relative_to(root)):
            bids = (path for path in (folder / f"{stem_of(label)}.tsv", folder / BIDS_TABLE) if path.is_file())
            if table := read_label_table(folder) or next(map(_bids_table, bids), ()):
                return table
    return ()


def _bids_table(path: Path) -> tuple[Structure, ...]:
    try:
        rows = list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines(), delimiter="\t"))
        return _structures([(row["index"], row["name"]) for row in rows], path)
    except (KeyError, UnicodeError, csv.Error) as error:
        raise UserError(
            f"{path}: needs the columns index and name, with tabs between, in UTF-8. Correct it."
        ) from error


def table_in(path: Path) -> tuple[Structure, ...]:
    """The structures under "labels" in a JSON file."""
    table = read_json(path).get("labels", {})
    if not isinstance(table, dict):
        raise UserError(f'{path}: "labels" must pair values with names, as in {{"0": "background", "1": "liver"}}.')
    return _structures(table.items(), path)


def _structures(entries: Iterable[tuple[str, Any]], path: Path) -> tuple[Structure, ...]:
    pairs = sorted(_value_and_name(key, entry, path) for key, entry in entries)
    # nnU-Net reserves the name "ignore" for unlabelled voxels, which we would otherwise learn as an organ.
    if any(name == "ignore" for _, name in pairs):
        raise UserError(f'{path}: has nnU-Net\'s "ignore" label. Partly labelled scans are not supported.')
    structures = tuple(Structure(name, (value,)) for value, name in pairs if value)
    names = {structure_key(structure.name) for structure in structures}
    if len(names) < len(structures) or len({structure.values for structure in structures}) < len(structures):
        raise UserError(f"{path}: two labels share a name or a value. Give each structure its own.")
    return structures


def read_kind(folder: Path) -> dict[str, Any]:
    """The `is_oct` and `translated` of a folder's `Domain`."""
    content = read_json(folder / TABLE) if (folder / TABLE).is_file() else {}
    pair = content.get("translated_from"), content.get("translated_to")
    is_oct = bool(re.search("(?<!MICR)(?<!NAN)OCT", str(_modality(content)).upper()))  # microCT is none
    return {"is_oct": is_oct, "translated": pair if all(pair) else None}


def read_channel_names(folder: Path) -> tuple[str, ...]:
    """In the order of their numbers, which stand in for names that repeat, as nnU-Net's `zscore` may."""
    listed = _modality(read_json(folder / TABLE) if (folder / TABLE).is_file() else {})
    if isinstance(listed, dict):
        listed = [listed[key] for key in sorted(listed, key=lambda key: key.zfill(4))]
    names = tuple(" ".join(str(name).split()) for name in listed) if isinstance(listed, list) else ()
    return names if len({name.casefold() for name in names if name}) == len(names) else numbered(len(names))


def _modality(content: dict[str, Any]) -> Any:
    """The Decathlon's word, or nnU-Net's."""
    return content.get("modality", content.get("channel_names", ""))


def read_origins(folder: Path) -> dict[str, dict[str, Any]]:
    """By case name, the `part` and `original` that `translate` noted, which keep a patient on one side of a split."""
    content = read_json(folder / TABLE) if (folder / TABLE).is_file() else {}
    return {
        name: {"part": "test" if origin.get("part") == "test" else "train", "original": origin.get("original")}
        for name, origin in content.get("origins", {}).items()
    }


def write_label_table(folder: Path, structures: Sequence[Structure], **more: Any) -> None:
    names = {str(structure.values[0]): structure.name for structure in structures}
    write_json(folder / TABLE, {"labels": {"0": "background"} | names} | more)


def _value_and_name(key: str, entry: Any, path: Path) -> tuple[int, str]:
    """The Decathlon writes value: name, and nnU-Net name: value."""
    if isinstance(entry, list) and len(entry) == 1:
        entry = entry[0]
    if isinstance(entry, float) and entry.is_integer():
        entry = int(entry)
    for value, name in ((key, entry), (entry, key)):
        if re.fullmatch("#[0-9a-fA-F]{6}", str(value)):  # a colour in mask pictures
            value = colour_value(tuple(bytes.fromhex(value[1:])))
        if str(value).strip().isdecimal() and isinstance(name, str) and name.strip():
            return int(value), " ".join(name.split())
    raise UserError(f"{path}: the label {key!r}: {entry!r} is not one name with one whole value. Correct it.")
