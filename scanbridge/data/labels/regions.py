"""nnU-Net's regions, which are sets of label values that may overlap, as structures that do not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from scanbridge.data.dataset import Structure


def structures_in(regions: Mapping[str, frozenset[int]]) -> list[Structure]:
    """The values that lie in the same regions are one structure, whose name says which part of them it is.

    `{"tumour": {1, 2}, "core": {2}}` gives `tumour without core` and `core`.
    """
    parts: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for value in sorted(set().union(*regions.values())):
        parts[tuple(name for name, values in regions.items() if value in values)].append(value)
    structures = []
    for holders, values in parts.items():
        smallest = [name for name in holders if not any(regions[other] < regions[name] for other in holders)]
        shared = frozenset.intersection(*(regions[name] for name in smallest))
        cut = {name: own & shared for name, own in regions.items() if name not in holders and own & shared}
        largest = [name for name, own in cut.items() if not any(own < other for other in cut.values())]
        name = " within ".join(smallest) + f" without {' and '.join(largest)}" * bool(largest)
        structures.append(Structure(name, tuple(values)))
    return structures
