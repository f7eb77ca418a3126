"""What a mask's path says besides its case, and whether those words can be the names of structures."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, pairwise
from pathlib import Path

from scanbridge.data.dataset import Structure, structure_key
from scanbridge.data.discovery.pairing import Match, Names
from scanbridge.data.discovery.path_words import (
    BATCH_WORDS,
    MASK_WORDS,
    PART_FOLDER,
    ROLE_WORDS,
    SEPARATORS,
    SEQUENCE,
    WORD,
    Words,
    find_run,
    own_words,
    plain,
    steps_to,
    words_in,
)
from scanbridge.io.formats import SEGMENTS, suffix_of

# Words that say who drew a mask, when or how, rather than what it shows.
VERSION_WORDS = {
    *("rater", "reader", "observer", "annotator", "expert", "grader", "staple", "consensus", "st", "nd", "rd", "v"),
    *("version", "copy", "old", "new", "final", "corrected", "edited", "auto", "pred", "prediction", "backup", "fov"),
}
# These may name a lone mask, and are no structure's name either.
VAGUE_WORDS = {"outline", "outlines", "drawn", "drawing", "roi", "target", "targets", "binary", "ground"}


def remainders(matches: Mapping[Path, Match], names: Names) -> dict[Path, Words]:
    """Each mask's folders and name, without what its scan's path explains. `p1/p1_liver_mask` leaves `liver`."""
    shared = names.shared_folders(matches)
    few, many = (
        {mask: _remainder(mask, match, names, shared, any_number) for mask, match in matches.items()}
        for any_number in (False, True)
    )
    # `7/liver_7` repeats its case's number if most masks do so. `7/rib_7` does so by chance.
    return many if 2 * sum(few[mask] != many[mask] for mask in matches) > len(matches) else few


def names_its_structures(mask: Path) -> bool:
    """As a SEG, an RTSTRUCT and Slicer's segments do."""
    return suffix_of(mask) == SEGMENTS or (not suffix_of(mask) and mask.is_file())


def _remainder(mask: Path, match: Match, names: Names, shared: Collection[Words], any_number: bool) -> Words:
    if names_its_structures(mask):
        return ("",)
    (case,), steps = match.cases, steps_to(mask, names.root)
    forms = sorted({*names.complete[case.name], *names.parts_of(case)}, key=lambda form: (-len(form), form))
    left, offset = [], 0
    for depth, step in enumerate(steps, start=1):
        words = own_words(step)
        explained = {at for at in range(len(words)) if offset + at in match.places}
        offset += len(words)
        if depth < len(steps) and (words in names.steps[case.name][:-1] or PART_FOLDER.fullmatch(step)):
            continue
        for form in forms if words and words not in shared else ():
            at = find_run(form, tuple("" if at in explained else word for at, word in enumerate(words)))
            if at is not None and (any_number or form == words or not all(map(str.isdecimal, form))):
                explained |= set(range(at, at + len(form)))
        left.append(_without(step, explained) if len(explained) < len(words) else "")
    return tuple(left)


def _without(step: str, places: Collection[int]) -> str:
    """Without its own words at these places, and without words such as `mask`, unless they count, as in `mask_2`."""
    spans = list(WORD.finditer(step))
    own = [span for span in spans if plain(span[0]) not in ROLE_WORDS]
    removed = [own[place] for place in sorted(places)]
    for span, following in zip(spans, [*spans[1:], None], strict=True):
        counts = following is not None and following[0].isdecimal() and following not in removed
        is_before = span not in own and bool(places) and span.start() < own[max(places)].start()
        removed += [span] * (is_before or (plain(span[0]) in MASK_WORDS and not counts))
    for span in removed:
        step = step[: span.start()] + "_" * len(span[0]) + step[span.end() :]
    return re.sub(r"[ _.()-]*_[ _.()-]+|[ .()-]+_", "_", step).strip(SEPARATORS + "()").removeprefix("desc-")


def varying_names(left: Mapping[Path, Words]) -> dict[Path, str]:
    """What tells each mask from the others, out of the `remainders`. It is "" for all if they are of one kind."""
    shared = set.intersection(*({own_words(step) for step in steps} for steps in left.values())) if left else set()
    varying = {
        mask: tuple(dict.fromkeys(step for step in steps if step and own_words(step) not in shared))
        for mask, steps in left.items()
    }
    # In `organs/liver` and `lesions/cyst` the folders add nothing. In `left/kidney` and `right/kidney` they do.
    kinds = {tuple(map(structure_key, steps)) for steps in varying.values()}
    start = -1 if len({kind[-1:] for kind in kinds}) == len(kinds) else 0
    return {mask: "_".join(steps[start:]) for mask, steps in varying.items()}


def declared_names(left: Mapping[Path, Words], table: Sequence[Structure]) -> dict[Path, str]:
    """Where each mask's path has a step for one declared structure, as `anna/liver` and `liver_final` do, its name."""
    subjects = {structure.name: _subject(structure.name) for structure in table}
    names = {}
    for mask, steps in left.items():
        said = set(filter(None, map(_subject, steps)))
        if len(found := [name for name, subject in subjects.items() if subject in said]) != 1:
            return {}
        names[mask] = found[0]
    return names


def _subject(name: str) -> frozenset[str]:
    """The words that may say what a mask shows, with their numbers. `rib3_rater2` leaves `rib` and `3`."""
    words = words_in(name)
    own = {word for word in words if word.isalpha() and not SEQUENCE.fullmatch(word)}
    own -= ROLE_WORDS | VAGUE_WORDS | BATCH_WORDS | VERSION_WORDS
    return frozenset(own | {word for before, word in pairwise(words) if before in own and word.isdecimal()})


def can_be_structure(name: str) -> bool:
    return bool(_subject(name)) and VERSION_WORDS.isdisjoint(words_in(name))


def are_remarks(names: Collection[str]) -> bool:
    """Whether the names of lone masks differ only in how each was drawn, as `rater2` and `corrected` say.

    A number that stands alone, or that only some masks have, may instead be part of a missing scan's name.
    """
    numbered = [name for name in names if re.search(r"\d", name)]
    has_odd_number = any(name[0].isdecimal() or "" in names for name in numbered)
    return not has_odd_number and len(set(map(_subject, names))) <= 1


def unexplained(cases: Sequence[Sequence[str]], declared: Collection[str]) -> tuple[str, str] | None:
    """Two names of masks that may not be two structures, if there are any.

    Args:
        cases: the names of each case's masks.
        declared: the `structure_key` of those that are known to be structures.
    """
    names = {structure_key(name): name for own in cases for name in own}
    holders: dict[str, set[int]] = defaultdict(set)
    for number, own in enumerate(cases):
        for name in own:
            if number in holders[structure_key(name)]:
                return name, name
            holders[structure_key(name)].add(number)
    known = {key for key in names if key in declared or can_be_structure(names[key])}
    in_company = {structure_key(name) for own in cases if len(own) > 1 for name in own}
    for first, second in combinations(sorted(names), 2):
        if first in declared and second in declared:
            continue
        # Two rare structures may never meet, and nor do raters who share the cases, as `liver_anna` and `liver_ben`.
        may_be_one = not {first, second} <= in_company or bool(_subject(names[first]) & _subject(names[second]))
        if (
            not {first, second} <= known
            or names[first][0].isdecimal() != names[second][0].isdecimal()  # `02/03_liver` may be misfiled
            or (may_be_one and holders[first].isdisjoint(holders[second]))
            or (holders[first] > holders[second] and _is_count(names[first], names[second]))
        ):
            return names[first], names[second]
    return None


def _is_count(first: str, later: str) -> bool:
    """As `lesion_1` and `lesion_2`, of which the later is in fewer cases."""
    stems = [[word for word in words_in(name) if not word.isdecimal()] for name in (first, later)]
    return stems[0] == stems[1] and {word for word in words_in(first) if word.isdecimal()} <= {"0", "1"}
