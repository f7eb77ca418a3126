"""`--rename OLD=NEW`: other names for the structures in data folders, whose files stay as they are."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Domain, Structure, structure_key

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
    return [replace(domain, renames=tuple((old, " ".join(new.split())) for old, new in pairs)) for domain in domains]


def renamed(table: Sequence[Structure], renames: Sequence[tuple[str, str]]) -> tuple[Structure, ...]:
    """Structures that end up with one name become one structure."""
    if not renames:
        return tuple(table)
    new_names = {structure_key(old): new for old, new in renames}
    groups: dict[str, list[Structure]] = {}
    for structure in table:
        name = new_names.get(structure_key(structure.name), structure.name)
        groups.setdefault(structure_key(name), []).append(replace(structure, name=name, former_names=(structure.name,)))
    return tuple(
        Structure(
            parts[0].name,
            tuple(value for part in parts for value in part.values),
            any(part.default for part in parts),
            tuple(part.former_names[0] for part in parts),
        )
        for parts in groups.values()
    )
