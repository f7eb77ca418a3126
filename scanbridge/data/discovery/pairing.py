"""Which case each mask belongs to, by the part of its path that names the case. Order never counts."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path

from scanbridge.data.dataset import Case
from scanbridge.data.discovery.case_names import without_repeats
from scanbridge.data.discovery.contents import share_a_grid
from scanbridge.data.discovery.path_words import SEQUENCE, Words, own_words, shape_of, split_named, steps_to

MOST_RIVALS = 16  # cases that one mask may fit, and still be compared with each
FOLDER_COST = 100  # leaving out a folder's name counts for more than leaving out any number of common words


@dataclass(frozen=True)
class Match:
    """One reading of a mask's path.

    Attributes:
        cases: those that it fits. More than one leaves a doubt.
        name: the words in the path that name the case. There are none if the mask just lies in the case's folder.
        rest: the path's other words. They are the same for all the masks of one kind.
        cost: how much of the case's name the path lacks.
    """

    cases: tuple[Case, ...]
    name: Words = ()
    rest: Words = ()
    cost: int = 0


@dataclass
class _Scope:
    """The cases below one folder, by each form that the rest of their names may take in a mask's path."""

    cases: list[Case] = field(default_factory=list)
    forms: dict[Words, dict[Case, int]] = field(default_factory=lambda: defaultdict(dict))
    shapes: set[Words] = field(default_factory=set)

    def add(self, case: Case, form: Words, cost: int) -> None:
        self.forms[form].setdefault(case, cost)
        self.shapes.add(shape_of(form))


def match_masks(cases: Sequence[Case], masks: Sequence[Path], root: Path) -> dict[Path, Match]:
    """The masks that fit some case."""
    scopes = _scopes(cases, root)
    readings = {mask: _readings(mask, scopes, root) for mask in masks}
    # `Set20_007_seg` fits the cases 20 and 7. It is read as the masks of most other cases can be read too.
    support = Counter(rest for rest, _ in {(m.rest, m.cases[0].name) for own in readings.values() for m in own})
    matches = {}
    for mask, own in readings.items():
        own = [match for match in own if support[match.rest] > 1 or not _has_other_number(match, len(cases))]
        if best := [match for match in own if support[match.rest] == max(support[other.rest] for other in own)]:
            rivals = tuple(dict.fromkeys(case for match in best for case in match.cases))
            matches[mask] = Match(_likeliest(rivals, mask), best[0].name, best[0].rest, best[0].cost)
    # Where most masks spell out `left_1`, the mask `right_2` is not that of `left_2`.
    costs = Counter(match.cost for match in matches.values())
    usual = min(costs, key=lambda cost: (-costs[cost], cost), default=0)
    return {mask: match for mask, match in matches.items() if match.cost <= usual}


def _scopes(cases: Sequence[Case], root: Path) -> dict[Path, _Scope]:
    """`root`, and each folder that is part of a case's name."""
    names = [own_words(case.name) for case in cases]
    first, last = _shared_start(names), _shared_start([name[::-1] for name in names])
    scopes: dict[Path, _Scope] = defaultdict(_Scope)
    for case, name in zip(cases, names, strict=True):
        scopes[root].cases.append(case)
        ends = range(max(last, len(list(takewhile(SEQUENCE.fullmatch, reversed(name))))) + 1)
        for start, end in ((start, end) for start in range(first + 1) for end in ends if start + end < len(name)):
            scopes[root].add(case, name[start : len(name) - end], start + end)
        folder, depth = root, 0
        for step in case.image.parts[len(root.parts) : None if case.image.is_dir() else -1]:
            folder, words = folder / step, own_words(step)
            if words and name[: len(words)] == words:
                name, depth = name[len(words) :], depth + 1
                scopes[folder].cases.append(case)
                for end in ends[: len(name)]:
                    scopes[folder].add(case, name[: len(name) - end], 0)
                    scopes[root].add(case, name[: len(name) - end], depth * FOLDER_COST + end)
    return dict(scopes)


def _shared_start(names: Sequence[Words]) -> int:
    """How many words all names begin with. A lone name has only its numbers to be known by."""
    if len(names) == 1:
        has_number = any(map(str.isdecimal, names[0]))
        return len(list(takewhile(lambda word: not word.isdecimal(), names[0]))) * has_number
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))))


def _readings(mask: Path, scopes: dict[Path, _Scope], root: Path) -> list[Match]:
    """In the innermost folder that knows a name of the same shape."""
    for folder in (folder for folder in (mask, *mask.parents) if folder in scopes):
        scope, steps = scopes[folder], steps_to(mask, folder) if folder != mask else ()
        if folder != root and len(scope.cases) == 1 and not _names_another(steps, scope):
            return [Match(tuple(scope.cases))]
        if spans := _longest_spans(steps, scope):
            return [match for name, rest in spans for match in _matches(mask, name, rest, scope, root)]
        # A name such as `seg` in a folder of a few scans, or any name beside a lone scan that has none of its own.
        is_plain = not steps or own_words(steps[-1]) in ((), ("ground",), own_words(folder.name))
        only = scope.cases[0] if len(scope.cases) == 1 else None
        is_alone = only and (only.image == root or not own_words(SEQUENCE.sub("", only.name)))
        if is_alone or (is_plain and len(scope.cases) <= (MOST_RIVALS if folder != root else 1)):
            return [Match(tuple(scope.cases))]
    return []


def _names_another(steps: Words, scope: _Scope) -> bool:
    """As `frame12_gt` does in a folder whose only scan is `frame01`."""
    names = [name for name, _ in _longest_spans(steps, scope)]
    return bool(names) and not any(name in scope.forms for name in names)


def _longest_spans(steps: Words, scope: _Scope) -> list[tuple[Words, Words]]:
    """The runs of a path's words that are shaped like a case's name, each with the other words.

    Only the longest count, so that `p1_2_seg` is not taken for a mask of `p1` when its own scan is missing.
    """
    by_step = [own_words(step) for step in without_repeats(steps, keep_numbers=True)]
    words = sum(by_step, ())
    shape = shape_of(words)
    for length in range(len(words), 0, -1):
        starts = [at for at in range(len(words) - length + 1) if shape[at : at + length] in scope.shapes]
        if spans := [(words[at : at + length], words[:at] + words[at + length :]) for at in starts]:
            return [span for span in spans if span[0] in by_step] or spans  # `7/rib_2` is of the case 7
    return []


def _matches(mask: Path, name: Words, rest: Words, scope: _Scope, root: Path) -> Iterator[Match]:
    costs = scope.forms.get(name, {})
    cases = [case for case, _ in zip(costs, range(MOST_RIVALS + 1), strict=False)]
    if split := split_named(steps_to(mask, root)[:-1]):
        cases = [case for case in cases if split_named(steps_to(case.image, root)[:-1]) in (split, None)]
    if cases:
        cost = min(costs[case] for case in cases)
        yield Match(tuple(case for case in cases if costs[case] == cost), name, rest, cost)


def _has_other_number(match: Match, case_count: int) -> bool:
    """Whether the path has a number that its case's name lacks, and which may therefore be another case's."""
    known = own_words(match.cases[0].name)
    return case_count > 1 and any(word.isdecimal() and word not in known for word in match.rest)


def _likeliest(rivals: tuple[Case, ...], mask: Path) -> tuple[Case, ...]:
    """Of several cases, the one whose name is spelt the same, as `p01` is beside `p1`, or which has the mask's grid."""
    if not 1 < len(rivals) <= MOST_RIVALS:
        return rivals
    spelt = [case for case in rivals if re.search(rf"(?<![^\W_]){re.escape(case.name)}(?![^\W_])", mask.name)]
    if spelt and len({own_words(case.name) for case in rivals}) == 1:
        return (max(spelt, key=lambda case: len(case.name)),)
    return tuple(case for case in rivals if share_a_grid(case.image, mask)) or rivals
