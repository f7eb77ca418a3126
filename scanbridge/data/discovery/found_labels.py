"""Giving each case its label, out of the masks that were found in its data folder."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case, Domain, Doubt, structure_key
from scanbridge.data.discovery.contents import holds_two_values
from scanbridge.data.discovery.dicom_tree import series_uids
from scanbridge.data.discovery.inventory import Inventory
from scanbridge.data.discovery.pairing import Match, match_masks
from scanbridge.data.discovery.path_words import (
    MASK_WORDS,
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
from scanbridge.data.labels.files import USE_A_LIST, Label, StructureFiles
from scanbridge.data.labels.table import table_near
from scanbridge.io.dicom.labels import referenced_series
from scanbridge.io.formats import SEGMENTS, is_dicom, suffix_of

# Words that say who drew a mask, when or how, rather than what it shows.
VERSION_WORDS = {
    *("rater", "reader", "observer", "annotator", "expert", "grader", "staple", "consensus", "st", "nd", "rd", "v"),
    *("version", "copy", "old", "new", "final", "corrected", "edited", "auto", "pred", "prediction", "backup", "fov"),
}
# These may name a lone mask, and are no structure's name either.
VAGUE_WORDS = {"outline", "outlines", "drawn", "drawing", "roi", "target", "targets", "binary", "ground", "tr", "ts"}


def with_found_labels(domain: Domain, found: Inventory) -> Domain:
    """What cannot be settled becomes a doubt and raises nothing, since a target's labels must not stop its use."""
    root = domain.folder
    matches = _by_reference(domain.cases, found.dicom_labels)
    # Anonymisers may break every reference. Where some hold, the others are to series that are not here.
    matches |= match_masks(domain.cases, found.masks + ([] if matches else found.dicom_labels), root)
    doubts: list[Doubt] = []
    by_case: dict[Case, dict[Path, Match]] = defaultdict(dict)
    for mask, match in matches.items():
        if len(match.cases) > 1:
            first, second = (case.image.relative_to(root) for case in match.cases[:2])
            doubts.append(
                Doubt(f"{mask}: could be the label of {first} or of {second}. {USE_A_LIST}", match.cases, (mask,))
            )
        else:
            by_case[match.cases[0]][mask] = match

    names = {case: _structure_names(case, _nearest(case, own), root) for case, own in by_case.items()}
    table = domain.structures
    try:
        table = table or table_near([mask for own in names.values() for mask in own], root)
    except UserError as error:
        doubts.append(Doubt(str(error)))
    are_structures = _are_structures([*names.values()], has_table=bool(table))
    labels: dict[Case, Label] = {}
    for case, own in names.items():
        if are_structures and _can_be_structures(own):
            labels[case] = StructureFiles.of({name: mask for mask, name in own.items()}, is_guess=True)
        elif len(own) == 1:
            labels[case] = next(iter(own))
        else:
            first, second = (mask.relative_to(root) for mask in list(own)[:2])
            doubts.append(
                Doubt(f"{case.image}: its label could be {first} or {second}. {USE_A_LIST}", (case,), tuple(own))
            )
    return replace(
        domain,
        cases=tuple(replace(case, label=labels.get(case)) for case in domain.cases),
        structures=table,
        stray_labels=tuple(mask for mask in found.masks + found.dicom_labels if mask not in matches),
        doubts=tuple(doubts),
    )


def require_no_doubt(domain: Domain) -> None:
    if domain.doubts:
        raise UserError(domain.doubts[0].text)


def _by_reference(cases: Sequence[Case], labels: Sequence[Path]) -> dict[Path, Match]:
    """A SEG or an RTSTRUCT names its series, wherever it lies."""
    by_uid = defaultdict(list)
    for case in cases if labels else ():
        for uid in series_uids(case.image) if is_dicom(case.image) else ():
            by_uid[uid].append(case)
    matches = {}
    for label in labels:
        with suppress(UserError):
            if owners := by_uid.get(referenced_series(label) or ""):
                matches[label] = Match(tuple(owners))
    return matches


def _nearest(case: Case, masks: dict[Path, Match]) -> dict[Path, Match]:
    """A plain `segmentation` beside the scan is its label, rather than the parts or drafts in a subfolder."""
    beside = [mask for mask in masks if mask.parent == case.image.parent]
    is_plain = len(beside) == 1 and set(own_words(steps_to(beside[0], beside[0].parent)[0])) <= {*own_words(case.name)}
    if is_plain and all(case.image.parent in mask.parents and not match.name for mask, match in masks.items()):
        return {beside[0]: masks[beside[0]]}
    return masks


def _structure_names(case: Case, masks: Mapping[Path, Match], root: Path) -> dict[Path, str]:
    """What each mask's name says besides its case, or else its folder's name, as in `liver/p1.nii`."""
    if any(suffix_of(mask) == SEGMENTS or (mask.is_file() and not suffix_of(mask)) for mask in masks):
        return dict.fromkeys(masks, "")  # such a file names its structures itself
    steps = {mask: steps_to(mask, root) for mask in masks}
    for place in range(1, min(map(len, steps.values())) + 1 if len(masks) > 1 else 2):
        names = {mask: _name_in(own[-place], case, masks[mask].name) for mask, own in steps.items()}
        if len(set(names.values())) == len(names):
            return names
    return dict.fromkeys(masks, "")


def _name_in(step: str, case: Case, matched: Words) -> str:
    """`p1_kidney_left_mask` is `kidney_left`."""
    spans = list(WORD.finditer(step))
    own = [span for span in spans if plain(span[0]) not in ROLE_WORDS]
    words, name = tuple(plain(span[0]) for span in own), own_words(case.name)
    removed = [span for span in spans if plain(span[0]) in MASK_WORDS]
    # In the case's own folder its name may stand first. A bare number further on is the structure's, as in `1/rib_1`.
    starts = [name[:end] for end in range(len(name), 0, -1) if name[:end] == words[:end]]
    # In a folder of several cases only the end of the name was matched, as the 7 of `benign/benign (7)_mask`.
    for run in (name, matched) if matched else starts:
        if run and (at := find_run(run, words)) is not None:
            removed += own[at : at + len(run)]
            removed += [span for span in spans if span.end() <= own[at].start() and span not in own]
            break
    for span in removed:
        step = step[: span.start()] + "_" * len(span[0]) + step[span.end() :]
    return re.sub(r"[ _.-]{2,}", "_", step).strip(SEPARATORS + "()").removeprefix("desc-")


def _can_be_structures(names: Mapping[Path, str]) -> bool:
    def is_structure(name: str) -> bool:
        words = {word for word in words_in(name) if not SEQUENCE.fullmatch(word)}
        return any(map(str.isalpha, words - ROLE_WORDS - VAGUE_WORDS)) and not words & VERSION_WORDS

    return len(set(map(structure_key, names.values()))) == len(names) and all(map(is_structure, names.values()))


def _are_structures(cases: Sequence[Mapping[Path, str]], has_table: bool) -> bool:
    """Whether masks hold one structure each. A lone mask does if it has a name like `liver`, and one value."""
    if any(len(names) > 1 and _can_be_structures(names) for names in cases):
        return True
    if has_table or not cases or not all(map(_can_be_structures, cases)):
        return False
    shared_names = len({name for names in cases for name in names.values()}) <= max(1, len(cases) // 2)
    return shared_names and all(holds_two_values(mask) for names in cases[:3] for mask in names)
