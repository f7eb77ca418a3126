"""A folder's `dataset.json`, as the Decathlon and nnU-Net write it: its label table, and what its scans are."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from scanbridge.common.errors import UserError, warn_once
from scanbridge.common.files import read_json, write_json
from scanbridge.data.dataset import Structure, structure_key
from scanbridge.data.labels.bids import bids_names
from scanbridge.data.labels.ignoring import IGNORE, is_ignore
from scanbridge.data.labels.regions import structures_in
from scanbridge.io.channels import numbered
from scanbridge.io.pictures.mask_colours import colour_value

TABLE, BIDS_TABLE = "dataset.json", "dseg.tsv"


def read_label_table(folder: Path) -> tuple[Structure, ...]:
    """The structures that a folder's `dataset.json` declares, by value. Empty without such a file."""
    return table_in(folder / TABLE) if (folder / TABLE).is_file() else ()


def read_table(path: Path) -> tuple[Structure, ...]:
    """The structures in a BIDS table or a JSON file."""
    return _bids_table(path) if path.suffix == ".tsv" else table_in(path)


def _bids_table(path: Path) -> tuple[Structure, ...]:
    return _structures(((str(value), name) for value, name in bids_names(path).items()), path)


def table_in(path: Path) -> tuple[Structure, ...]:
    """The structures under "labels" in a JSON file."""
    table = read_json(path).get("labels", {})
    if not isinstance(table, dict):
        raise UserError(f'{path}: "labels" must pair values with names, as in {{"0": "background", "1": "liver"}}.')
    return _structures(table.items(), path)


def _structures(entries: Iterable[tuple[str, Any]], path: Path) -> tuple[Structure, ...]:
    pairs = [_values_and_name(key, entry, path) for key, entry in entries]
    ignored = frozenset(value for values, name in pairs if is_ignore(name) for value in values)
    if 0 in ignored:
        raise UserError(f'{path}: calls the value 0 "{IGNORE}", but 0 is the background. Give those voxels another.')
    named = [(name, values - {0}) for values, name in pairs if values - {0} and not is_ignore(name)]
    names, values = {structure_key(name) for name, _ in named}, {values for _, values in named}
    if min(len(names), len(values)) < len(named) or any(ignored & each for each in values):
        raise UserError(f"{path}: two labels share a name or a value. Give each structure its own.")
    structures = structures_in(dict(named)) + [Structure(IGNORE, tuple(sorted(ignored)))] * bool(ignored)
    return tuple(sorted(structures, key=lambda structure: structure.values))


def _description(folder: Path) -> dict[str, Any]:
    """What a folder's `dataset.json` says of its scans. A damaged one stops only what needs the labels."""
    try:
        return read_json(folder / TABLE) if (folder / TABLE).is_file() else {}
    except UserError as error:
        warn_once(f"{error} The scans are read without it.")
        return {}


def read_kind(folder: Path) -> dict[str, Any]:
    """The `is_oct` and `translated` of a folder's `Domain`."""
    content = _description(folder)
    pair = content.get("translated_from"), content.get("translated_to")
    is_oct = bool(re.search("(?<!MICR)(?<!NAN)OCT", str(_modality(content)).upper()))  # microCT is none
    return {"is_oct": is_oct, "translated": pair if all(pair) else None}


def read_channel_names(folder: Path) -> tuple[str, ...]:
    """In the order of their numbers, which stand in for names that repeat, as nnU-Net's `zscore` may."""
    listed = _modality(_description(folder))
    if isinstance(listed, dict):
        listed = [listed[key] for key in sorted(listed, key=lambda key: key.zfill(4))]
    names = tuple(" ".join(str(name).split()) for name in listed) if isinstance(listed, list) else ()
    return names if len({name.casefold() for name in names if name}) == len(names) else numbered(len(names))


def _modality(content: dict[str, Any]) -> Any:
    """The Decathlon's word, or nnU-Net's."""
    return content.get("modality", content.get("channel_names", ""))


def read_origins(folder: Path) -> dict[str, dict[str, Any]]:
    """By case name, the `part` and `original` that `translate` noted, which keep a patient on one side of a split."""
    origins = _description(folder).get("origins")
    return {
        name: {"part": "test" if origin.get("part") == "test" else "train", "original": origin.get("original")}
        for name, origin in (origins.items() if isinstance(origins, dict) else ())
        if isinstance(origin, dict)
    }


def write_label_table(folder: Path, structures: Sequence[Structure], **more: Any) -> None:
    names = {str(structure.values[0]): structure.name for structure in structures}
    write_json(folder / TABLE, {"labels": {"0": "background"} | names} | more)


def _values_and_name(key: str, entry: Any, path: Path) -> tuple[frozenset[int], str]:
    """The Decathlon writes value: name. nnU-Net writes name: value, or name: values for a region."""
    listed = entry if isinstance(entry, list) and entry else [entry]
    for given, name in (([key], listed[0] if len(listed) == 1 else None), (listed, key)):
        values = [value for value in map(_value, given) if value is not None]
        if len(values) == len(given) and isinstance(name, str) and name.strip():
            return frozenset(values), " ".join(name.split())
    raise UserError(f"{path}: the label {key!r}: {entry!r} is not a name with whole values from 0 up. Correct it.")


def _value(given: Any) -> int | None:
    if re.fullmatch("#[0-9a-fA-F]{6}", str(given)):  # a colour in mask pictures
        return colour_value(tuple(bytes.fromhex(given[1:])))
    whole = re.fullmatch(r"\s*(\d+)(\.0*)?\s*", str(given))
    return int(whole[1]) if whole else None
