"""Label tables that do not fit together."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress

from scanbridge.common.errors import UserError
from scanbridge.data.checking.findings import Seen
from scanbridge.data.dataset import Case, Domain, Structure, structure_key
from scanbridge.data.labels.ignoring import IGNORE, without_ignore
from scanbridge.data.labels.labelling import misnamed
from scanbridge.data.labels.maps import WHITE
from scanbridge.data.labels.structures import table_of

# Only warned of, since a void may be a true structure, as in a bone or an implant.
VOID_NAMES = {"void", "unlabelled", "unlabeled", "ignored"}


def _tables(domains: Sequence[Domain]) -> dict[Domain, tuple[Structure, ...]]:
    """Of the labelled domains. One that cannot be read has been reported already."""
    tables = {}
    for domain in domains:
        with suppress(UserError):
            if any(case.label for case in domain.cases):
                tables[domain] = without_ignore(table_of(domain))
    return tables


def mismatched_structures(domains: Sequence[Domain]) -> list[str]:
    """Structures match by name, so one that the first domain has may not go by another name in the others."""
    named = {domain: table for domain, table in _tables(domains).items() if table}
    wanted = [structure for table in list(named.values())[:1] for structure in table if structure.default]
    return [problem for domain in named if (problem := misnamed(domain, wanted))]


def left_out_structures(sources: Sequence[Domain]) -> list[str]:
    """The first source's table says what is segmented."""
    tables = _tables(sources)
    known = {structure_key(structure.name) for structure in tables.get(sources[0], ())}
    return [
        f"{domain.folder}: also labels {names}, which will not be segmented. "
        f"To segment that too, declare it in the dataset.json of {sources[0].folder}."
        for domain, table in tables.items()
        if (names := ", ".join(repr(s.name) for s in table if structure_key(s.name) not in known))
    ]


def unlike_numbers(domains: Sequence[Domain], seen: dict[Case, Seen]) -> list[str]:
    """Labels without names can only be matched by number, so their numbers must at least be the same."""
    values = {
        domain: sorted({value for case in domain.cases if case in seen for value in seen[case].values or ()})
        for domain, table in _tables(domains).items()
        if not table
    }
    return [
        f"{domain.folder}: its labels hold the values {own}, and those of {first.folder} hold {values[first]}. Nothing "
        'says which is which. Name them in a dataset.json in each folder, as in {"labels": {"1": "liver"}}.'
        for first in list(values)[:1]
        for domain, own in values.items()
        if own != values[first]
    ]


def unnamed_void(domain: Domain, table: Sequence[Structure] | None, seen: dict[Case, Seen]) -> list[str]:
    """Values that count as structures and seem to be none: by their names, or as 255 beside 1, 2 and so on."""
    if table:
        return [
            f"{domain.folder}: {structure.name!r} counts as a structure. If it marks voxels that nobody labelled, call "
            f'it "{IGNORE}" in dataset.json.'
            for structure in table
            if structure_key(structure.name) in VOID_NAMES
        ]
    labels = [set(seen[case].values or ()) for case in domain.cases if case in seen]
    *others, last = sorted({0}.union(*labels))
    if last != WHITE or len(others) < 2 or others != list(range(len(others))):
        return []
    if others == [0, 1] and all(len(values) < 2 for values in labels):
        return [
            f"{domain.folder}: some masks hold 1 and others {WHITE}, and those count as two structures. If they are "
            'one, name it in a dataset.json, as in {"labels": {"1": "lesion"}}.'
        ]
    return [
        f"{domain.folder}: its labels have no names, so the value {WHITE} counts as a structure. If it marks voxels "
        f'that nobody labelled, say so in a dataset.json: {{"labels": {{"{IGNORE}": {WHITE}}}}}.'
    ]
