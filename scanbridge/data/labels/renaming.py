"""`--rename OLD=NEW`: other names for the structures in data folders, whose files stay as they are."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Domain, Structure, structure_key
from scanbridge.data.discovery.mask_names import can_be_structure, unexplained
from scanbridge.data.labels.files import StructureFiles

Renames = Mapping[str, str] | Sequence[str] | str | None


def with_renames(domains: Sequence[Domain], renames: Renames) -> list[Domain]:
    """`renames` maps old names to new ones, or holds `OLD=NEW` texts."""
    if isinstance(renames, Mapping):
        pairs = list(renames.items())
    else:
        texts = [renames] if isinstance(renames, str) else renames or ()
        pairs = [(old, new) for old, _, new in (text.partition("=") for text in texts)]
    for old, new in pairs:
        if not (old.strip() and new.strip()):
            raise UserError(f"--rename: {old + new!r} is not OLD=NEW.")
    tidy = tuple((old, " ".join(new.split())) for old, new in pairs)
    return [_with_settled_doubts(replace(domain, renames=tidy)) if tidy else domain for domain in domains]


def is_called(name: str, old: str) -> bool:
    """A `*` in `old` stands for any text, as in `lesion*`."""
    return bool(re.fullmatch(".*".join(map(re.escape, structure_key(old).split("*"))), structure_key(name)))


def _new_name(name: str, renames: Sequence[tuple[str, str]]) -> str | None:
    """A rename of this very name counts before one with a `*`."""
    return next((new for old, new in sorted(renames, key=lambda pair: "*" in pair[0]) if is_called(name, old)), None)


def _with_settled_doubts(domain: Domain) -> Domain:
    """To rename a mask declares that it holds that structure. So it is no longer a guess, nor a rival of others."""
    # A mask with no name of its own, beside one such as `mask_2`, goes by the name `mask`.
    named = {d: [name or "mask" for name in d.names] for d in domain.doubts if d.names}
    labels = {case.name: case.label for case in domain.cases}
    names = {name for own in named.values() for name in own}
    declared = {structure_key(structure.name): structure for structure in domain.structures}
    cases = [[_new_name(name, domain.renames) or name for name in own] for own in named.values()]
    sure = {*declared, *(structure_key(new) for _, new in domain.renames)}
    is_renamed = any(_new_name(name, domain.renames) for name in names)
    merged = [[*dict.fromkeys(own)] for own in cases]
    are_known = all(structure_key(name) in sure or can_be_structure(name) for own in merged for name in own)
    if is_renamed and are_known and not unexplained(merged, sure):
        has_plain_name = _new_name("mask", domain.renames)
        for name, label in labels.items():
            labels[name] = StructureFiles(("mask",), (label,)) if has_plain_name and isinstance(label, Path) else label
        for doubt, own in named.items():
            labels[doubt.cases[0].name] = StructureFiles(tuple(own), doubt.masks)
        domain = replace(domain, doubts=tuple(doubt for doubt in domain.doubts if doubt not in named))

    table = dict(declared)
    for case_name, label in labels.items():
        if isinstance(label, StructureFiles):
            new = {name: new for name in label.names if (new := _new_name(name, domain.renames))}
            labels[case_name] = replace(label, is_guess=label.is_guess and not new)
            for name in (name for name in new if structure_key(new[name]) in declared):
                table.setdefault(structure_key(name), replace(declared[structure_key(new[name])], name=name))
    labelled = tuple(replace(case, label=labels[case.name]) for case in domain.cases)
    return replace(domain, cases=labelled, structures=tuple(table.values()))


def renamed(table: Sequence[Structure], renames: Sequence[tuple[str, str]]) -> tuple[Structure, ...]:
    """Structures that end up with one name become one structure."""
    if not renames:
        return tuple(table)
    groups: dict[str, list[Structure]] = {}
    for structure in table:
        name = _new_name(structure.name, renames) or structure.name
        groups.setdefault(structure_key(name), []).append(replace(structure, name=name, former_names=(structure.name,)))
    return tuple(
        Structure(
            parts[0].name,
            tuple(dict.fromkeys(value for part in parts for value in part.values)),
            any(part.default for part in parts),
            tuple(part.former_names[0] for part in parts),
        )
        for parts in groups.values()
    )
