"""Which case each mask belongs to: the one whose name its path repeats most fully. The files' order never counts."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from scanbridge.data.dataset import Case
from scanbridge.data.discovery.contents import share_a_grid
from scanbridge.data.discovery.path_words import (
    SEQUENCE,
    Words,
    find_run,
    own_words,
    shape_of,
    split_named,
    steps_to,
)

MOST_RIVALS = 64  # cases that one mask may fit, and still be compared with each


class Match(NamedTuple):
    """The `cases` that a mask fits, and the `places` among its path's own words that name them."""

    cases: tuple[Case, ...]
    places: range = range(0)


class _Run(NamedTuple):
    """Words in a mask's path that look like a case's name. `pattern` is the shape of the words before and after."""

    words: Words
    places: range
    pattern: tuple[Words, Words]
    is_whole_step: bool


class Names:
    """The forms that the cases' names may take in a mask's path.

    A form may lack the words that all names begin with, as `label7` does for `case7`. It may lack the name's end, as
    `p1_seg` does for `p1_t2`, or its first folders. It is complete if it has every word that varies among the names.
    """

    def __init__(self, cases: Sequence[Case], root: Path) -> None:
        self.root = root
        self.by_name = {case.name: case for case in cases}
        self.steps = {case.name: [own_words(step) for step in steps_to(case.image, root)] for case in cases}
        self.by_form: dict[Words, list[Case]] = defaultdict(list)
        self.complete: dict[str, set[Words]] = defaultdict(set)
        names = [own_words(case.name) for case in cases]
        first, last = _shared_start(names), _shared_start([name[::-1] for name in names]) * (len(names) > 1)
        for case, name in zip(cases, names, strict=True):
            starts = {*range(first + 1), *(find_run(step, name) or 0 for step in self.steps[case.name])}
            spans = [(start, end) for start in starts for end in range(max(start, first) + 1, len(name) + 1)]
            spans += [(0, len(name))] * bool(name)  # one name may be the beginning of all the others
            for form in {name[start:end] for start, end in spans}:
                self.by_form[form].append(case)
            self.complete[case.name] = {name[a:b] for a, b in spans if a <= first and b >= len(name) - last}
        self.shapes = set(map(shape_of, self.by_form))

    def parts_of(self, case: Case) -> list[Words]:
        """The steps of a scan's path that tell it from other cases, as `week1` and `mouse2` in `week1/mouse2/ct`."""
        return [step for step in self.steps[case.name] if step in self.by_form]

    def shared_folders(self, masks: Collection[Path]) -> set[Words]:
        """Those that hold all the masks, as `labels-02-05-2017` may. They name a case only if nothing else does."""
        folders = [set(map(own_words, steps_to(mask, self.root)[:-1])) for mask in masks]
        return set.intersection(*folders) - self.by_form.keys() if len(masks) > 1 else set()

    def runs_in(self, mask: Path, skipped: Collection[Words] = ()) -> list[_Run]:
        """The longest only, so that `p1_2_seg` is not taken for a mask of `p1` when its own scan is missing."""
        steps = [own_words(step) for step in steps_to(mask, self.root)]
        steps = [("",) * len(step) if step in skipped else step for step in steps]
        words = sum(steps, ())
        shape = shape_of(words)
        for length in range(len(words), 0, -1):
            spans = [(at, at + length) for at in range(len(words) - length + 1)]
            if spans := [(a, b) for a, b in spans if shape[a:b] in self.shapes]:
                return [_Run(words[a:b], range(a, b), (shape[:a], shape[b:]), words[a:b] in steps) for a, b in spans]
        return []

    def fitting(self, run: _Run, mask: Path) -> list[Case]:
        """A mask in a folder such as `test` is not of a scan in `train`."""
        cases = self.by_form.get(run.words, [])[: MOST_RIVALS + 1]
        split = split_named(steps_to(mask, self.root)[:-1])
        return [c for c in cases if not split or split_named(steps_to(c.image, self.root)[:-1]) in (split, None)]


def _shared_start(names: Sequence[Words]) -> int:
    """How many words all names begin with. A lone name has only its numbers to be known by."""
    if len(names) == 1:
        has_number = any(map(str.isdecimal, names[0]))
        return len(list(takewhile(lambda word: not word.isdecimal(), names[0]))) * has_number
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*names, strict=False))))


def match_masks(names: Names, masks: Sequence[Path]) -> dict[Path, Match]:
    """The masks that fit some case."""
    shared = names.shared_folders(masks)
    runs = {mask: names.runs_in(mask, shared) or names.runs_in(mask) for mask in masks}
    named: dict[tuple[Words, Words], set[Words]] = defaultdict(set)
    for run in (run for own in runs.values() for run in own if run.words in names.by_form):
        named[run.pattern].add(run.words)

    def rank(run: _Run) -> tuple[bool, bool, int]:
        """`7/rib_2` could be of the case 7 or 2. It is read in the way in which other cases' masks can be read too."""
        return len(named[run.pattern]) > 1, run.is_whole_step, len(named[run.pattern])

    def readings(mask: Path) -> Iterator[tuple[Case, _Run]]:
        best = max(map(rank, runs[mask]), default=None)
        # Only a bare number may be there by chance. `p02/p03_seg` names two cases, and so stays in doubt.
        for run in (run for run in runs[mask] if rank(run) == best or not all(map(str.isdecimal, run.words))):
            for case in names.fitting(run, mask):
                if any(rank(run)[:2]) or run.words in names.complete[case.name]:
                    yield case, run

    matches = {}
    for mask in masks:
        if own := dict(readings(mask)):
            cases = _likeliest(list(own), mask, names, may_measure=len({run.words for run in own.values()}) == 1)
            matches[mask] = Match(cases, own[cases[0]].places)
        elif not runs[mask] and (case := _without_a_name(mask, names)):
            matches[mask] = Match((case,))
    return matches


def _without_a_name(mask: Path, names: Names) -> Case | None:
    """The case of a mask where the one or the other has no word of its own, as `image` and `seg` have none."""
    stem = steps_to(mask, names.root)[-1]
    if len(names.by_name) > 1 or stem in names.by_name:
        return names.by_name.get(stem)
    (case,) = names.by_name.values()
    is_nameless = case.image == names.root or not own_words(SEQUENCE.sub("", case.name))
    return case if is_nameless or own_words(stem) in ((), ("ground",), own_words(names.root.name)) else None


def _likeliest(rivals: list[Case], mask: Path, names: Names, may_measure: bool) -> tuple[Case, ...]:
    """Of several cases, those whose words the path has all of, whose name it spells alike, or which have its grid."""
    if not 1 < len(rivals) <= MOST_RIVALS:
        return tuple(rivals)
    steps = steps_to(mask, names.root)
    words = sum(map(own_words, steps), ())
    parts = {case: names.parts_of(case) or [own_words(case.name)] for case in rivals}
    rivals = [case for case in rivals if all(find_run(part, words) is not None for part in parts[case])] or rivals
    if len({own_words(case.name) for case in rivals}) == 1:  # as `p01` beside `p1`
        spelt = [c for c in rivals if re.search(rf"(?<![^\W_]){re.escape(c.name)}(?![^\W_])", "/".join(steps))]
        rivals = [max(spelt, key=lambda case: len(case.name))] if spelt else rivals
    if len(rivals) > 1 and may_measure:
        rivals = [case for case in rivals if share_a_grid(case.image, mask)] or rivals
    return tuple(rivals)
