"""Choosing the structures to segment."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from scanbridge.common.errors import UserError, suggestion
from scanbridge.data.dataset import Domain, Structure, numbered, structure_key
from scanbridge.data.labels.files import Label, own_names
from scanbridge.data.labels.ignoring import without_ignore
from scanbridge.data.labels.maps import values_in
from scanbridge.data.labels.renaming import is_called, renamed

MOST_STRUCTURES = 255  # class indices are stored and served as uint8


def table_of(domain: Domain) -> tuple[Structure, ...]:
    """A domain's label table, or else the segments that its label files name. So it may open those."""
    named = () if without_ignore(domain.structures) else _named_by_labels(domain)
    return renamed(named + domain.structures, domain.renames)


def require_known_renames(domains: Sequence[Domain]) -> None:
    """Each old name must be in some domain's table."""
    names = [name for domain in domains if domain.renames for s in table_of(domain) for name in s.former_names]
    for old, _ in domains[0].renames:
        if not any(is_called(name, old) for name in names):
            advice = suggestion(old, names) if names else "Name the labels' values in a dataset.json."
            raise UserError(f"--rename: the data has no structure called {old!r}. {advice}")


def _named_by_labels(domain: Domain) -> tuple[Structure, ...]:
    found: dict[str, Structure] = {}
    names = {case.label: own_names(case.label) for case in domain.cases if case.label}
    any_named = any(names.values())
    for label, own in names.items():
        if not own and any_named:
            raise UserError(f"{label}: does not name its values, as other labels do. Name them in a dataset.json.")
        for value, name in own.items():
            if (key := structure_key(name)) not in found:
                taken = {structure.values[0] for structure in found.values()}
                found[key] = Structure(name, (max(taken) + 1 if value in taken else value,))
    return tuple(sorted(found.values(), key=lambda structure: structure.values))


def structures_of(source: Domain) -> tuple[Structure, ...]:
    """A source's label table, or else the values found in its training labels."""
    labels = (case.label for case in source.part("train") if case.label)
    table = table_of(source)
    return without_ignore(table) or numbered({value for label in labels for value in numbers_in(label, table)})


def numbers_in(label: Label, table: Sequence[Structure]) -> set[int]:
    """The values of a label's structures, where `table` names nothing but the values to ignore."""
    return set(values_in(label)).difference(*(structure.values for structure in table))


def choose_structures(source: Domain, wanted: Sequence[str | int] | None) -> list[Structure]:
    return choose_among(structures_of(source), wanted, source.folder)


def choose_among(available: Sequence[Structure], wanted: Sequence[str | int] | None, folder: Path) -> list[Structure]:
    """The structures that `--labels` asks for, by name, by value or as `all`."""
    available = without_ignore(available)
    if not wanted:
        chosen = [structure for structure in available if structure.default]
    elif list(wanted) == ["all"]:
        chosen = list(available)
    else:
        lookup = {str(structure.values[0]): structure for structure in available}
        lookup |= {structure_key(structure.name): structure for structure in available}
        for name in map(str, wanted):
            if structure_key(name) not in lookup:
                advice = suggestion(name, [structure.name for structure in available])
                raise UserError(f"--labels: {folder} has no structure {name!r}. {advice}")
        chosen = list(dict.fromkeys(lookup[structure_key(str(name))] for name in wanted))
    if not 0 < len(chosen) <= MOST_STRUCTURES:
        raise UserError(
            f"{folder}: its labels hold {len(chosen)} structures, and 1 to {MOST_STRUCTURES} are needed. "
            "Check that they are label maps, or choose with --labels."
        )
    return chosen
