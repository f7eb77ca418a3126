"""Giving each case its label, out of the masks that were found in its data folder.

A reading counts only if it explains every mask, and every word that varies among their paths. Any other is a doubt.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case, Domain, Doubt, Structure, structure_key
from scanbridge.data.discovery.contents import drawn_values, spread
from scanbridge.data.discovery.dicom_tree import series_uids
from scanbridge.data.discovery.label_tables import with_own_tables
from scanbridge.data.discovery.mask_names import (
    are_remarks,
    can_be_structure,
    declared_names,
    names_its_structures,
    remainders,
    unexplained,
    varying_names,
)
from scanbridge.data.discovery.pairing import Match, Names, match_masks
from scanbridge.data.discovery.path_words import Words, words_in
from scanbridge.data.labels.files import USE_A_LIST, Label, StructureFiles, TabledFile
from scanbridge.data.labels.ignoring import without_ignore
from scanbridge.io.dicom.labels import referenced_series
from scanbridge.io.formats import is_dicom

MasksByCase = dict[Case, dict[Path, str]]  # each mask with its name


def with_found_labels(domain: Domain, masks: Sequence[Path], dicom_labels: Sequence[Path] = ()) -> Domain:
    """What cannot be settled becomes a doubt and raises nothing, since a target's labels must not stop its use."""
    if not masks and not dicom_labels:
        return domain
    names, matches = Names(domain.cases, domain.folder), _by_reference(domain.cases, dicom_labels)
    # Anonymisers may break every reference. Where some hold, the others are to series that are not here.
    matches |= match_masks(names, [*masks, *(() if matches else dicom_labels)])
    doubts = [_two_cases(mask, match, domain.folder) for mask, match in matches.items() if len(match.cases) > 1]
    left = remainders({mask: match for mask, match in matches.items() if len(match.cases) == 1}, names)
    by_case = defaultdict(list)
    for mask in left:
        by_case[matches[mask].cases[0]].append(mask)
    used = {case: _nearest(case, own, left) for case, own in by_case.items()}
    left = {mask: left[mask] for own in used.values() for mask in own}
    varying, by_table = varying_names(left), declared_names(left, domain.structures)
    if by_table and all(len({by_table[mask] for mask in own}) == len(own) for own in used.values()):
        varying = by_table
    named = {case: {mask: varying[mask] for mask in own} for case, own in used.items()}

    strays = tuple(mask for mask in (*masks, *dicom_labels) if mask not in matches)
    plain = with_own_tables(_labelled(domain, {case: own[0] for case, own in used.items()}), domain.folder)
    plain = replace(plain, stray_labels=strays).with_doubts(*doubts)
    declared = {structure_key(structure.name) for structure in plain.structures}
    said, has_one_each = set(varying.values()), len(used) == len(left)
    if has_one_each and (not any(said) or (are_remarks(said) and len(declared & set(map(structure_key, said))) < 2)):
        has_own_tables = any(isinstance(case.label, TabledFile) for case in plain.cases)
        name = None if has_own_tables else _one_structure(left, plain.structures)
        return _labelled(plain, {c: StructureFiles.of({name: own[0]}) for c, own in used.items()}) if name else plain
    if pair := unexplained([list(own.values()) for own in named.values()], declared):
        return _in_doubt(plain, named, pair)
    files = {case: {name: mask for mask, name in own.items()} for case, own in named.items()}
    return _labelled(plain, {case: StructureFiles.of(own, is_guess=True) for case, own in files.items()})


def require_no_doubt(domain: Domain) -> None:
    if domain.doubts:
        raise UserError(domain.doubts[0].text)


def _labelled(domain: Domain, labels: Mapping[Case, Label | None]) -> Domain:
    by_name = {case.name: label for case, label in labels.items()}
    return replace(domain, cases=tuple(replace(c, label=by_name.get(c.name, c.label)) for c in domain.cases))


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


def _nearest(case: Case, masks: list[Path], left: Mapping[Path, Words]) -> list[Path]:
    """A plain `segmentation` in a case's own folder is its label, rather than the parts or drafts in a subfolder."""
    folder = case.image.parent
    beside = [mask for mask in masks if mask.parent == folder]
    is_own_folder = bool(set(words_in(folder.name)) & set(words_in(case.name)))
    is_plain = len(beside) == 1 and not left[beside[0]][-1]
    return beside if is_own_folder and is_plain and all(folder in mask.parents for mask in masks) else masks


def _one_structure(left: Mapping[Path, Words], table: Sequence[Structure]) -> str | None:
    """The name that masks of one kind give their structure, as `p1_liver` does, if each holds one value."""
    steps = min(left.values(), key=lambda steps: len(steps[-1]), default=("",))
    if table:
        said = [words[a:b] for words in map(words_in, steps) for b in range(len(words) + 1) for a in range(b)]
        keys = {structure_key(" ".join(run)) for run in said}
        named = [structure for structure in table if structure_key(structure.name) in keys]
        if len(without_ignore(table)) == 1:
            return None
        if not named:  # by the table alone, `p1_kidney` would be whichever of its structures has the value 1
            name = next((step for step in reversed(steps) if step), "")
            return name if can_be_structure(name) and all(drawn_values(mask) in ([], [1]) for mask in left) else None
        structure = max(named, key=lambda structure: len(structure.name))
    elif can_be_structure(steps[-1]):
        structure = Structure(steps[-1], ())
    else:
        return None
    drawn = [drawn_values(mask) for mask in spread(list(left))]
    is_binary = all(values is not None and len(values) <= 1 for values in drawn)
    # Masks that hold the table's own value for that name are ordinary labels, of which others may hold more.
    agrees = bool(table) and all(set(values or ()) <= set(structure.values) for values in drawn)
    return structure.name if is_binary and not agrees else None


def _two_cases(mask: Path, match: Match, root: Path) -> Doubt:
    first, second = (case.image.relative_to(root) for case in match.cases[:2])
    return Doubt(f"{mask}: could be the label of {first} or of {second}. {USE_A_LIST}", match.cases, (mask,))


def _in_doubt(domain: Domain, named: MasksByCase, pair: tuple[str, str]) -> Domain:
    """Only a case whose one mask has no further name keeps it."""
    masks = [(mask, name) for own in named.values() for mask, name in own.items()]
    first = next(mask for mask, name in masks if name == pair[0])
    second = next(mask for mask, name in masks if name == pair[1] and mask != first)
    text = f"{first}: this and {second.relative_to(domain.folder)} could be masks of two structures, or of one."
    if pair[0] != pair[1] and all(map(can_be_structure, pair)):
        both = f'{{"labels": {{"1": "{pair[0]}", "2": "{pair[1]}"}}}}'
        text += f" If they are two, name all the structures in dataset.json, as in {both}."
    unite = "To unite the masks of one structure, give them one name with --rename, as in --rename '*=lesion'."
    doubts = []
    for case, own in named.items():
        if len(own) > 1 and not all(map(can_be_structure, own.values())):
            one, other = (m.relative_to(domain.folder) for m in sorted(own, key=lambda m: can_be_structure(own[m]))[:2])
            said = f"{case.image}: its label could be {one} or {other}."
        elif any(own.values()):
            said = text
        else:
            continue
        if any(map(names_its_structures, own)):
            doubts.append(Doubt(f"{said} {USE_A_LIST}", (case,), tuple(own)))
        else:
            doubts.append(Doubt(f"{said} {USE_A_LIST} {unite}", (case,), tuple(own), tuple(own.values())))
    return _labelled(domain, {doubt.cases[0]: None for doubt in doubts}).with_doubts(*doubts)
