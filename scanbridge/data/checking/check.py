"""What is wrong with data folders: all of it at once, for `check` and before any training."""

from __future__ import annotations

import hashlib
import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import nibabel as nib

from scanbridge.common.errors import UserError
from scanbridge.common.masks import value_counts
from scanbridge.data.checking.sizes import ScanSize, size_findings, unlike_domains
from scanbridge.data.dataset import Case, Domain, Structure, structure_key
from scanbridge.data.discovery.case_lists import LIST_LAYOUT
from scanbridge.data.discovery.contents import is_mask
from scanbridge.data.labels.labelling import misnamed
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.structures import table_of
from scanbridge.data.patients import is_proven
from scanbridge.data.study import Study
from scanbridge.io.channels import as_grey, in_words, names_of
from scanbridge.io.formats import stem_of
from scanbridge.io.hounsfield import is_hounsfield
from scanbridge.io.scan import Scan

READERS = 2  # scans read at once. Each takes several times its size in memory.
MOST_LISTED = 40

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Seen:
    """One readable case.

    Attributes:
        channels: their names, and `hounsfield` whether each is CT.
        voxels: its `voxel_digest`.
        values: what its label holds, as the domain's table numbers it, each with its count of voxels.
    """

    size: ScanSize
    orientation: str
    channels: tuple[str, ...]
    hounsfield: tuple[bool, ...]
    voxels: str
    values: Counter[int] | None
    is_like_mask: bool


@dataclass
class Findings:
    """`problems` would give a wrong model or score. `warnings` may be harmless."""

    seen: dict[Case, Seen] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def report(self) -> None:
        """Log the warnings, and raise the problems."""
        for warning in _listed(self.warnings):
            logger.warning("warning: %s", warning)
        problems = list(dict.fromkeys(self.problems))
        if count := len(problems):
            raise UserError("\n  ".join([f"{count} problem{'s' * (count > 1)} found:", *_listed(problems)]))


def _listed(lines: Sequence[str]) -> list[str]:
    """All of a few. Of a flood, the first of each kind too, so that it hides no other."""
    kinds = {line.partition(": ")[2][:20]: index for index, line in reversed(list(enumerate(lines)))}
    firsts = set(kinds.values())
    shown = [line for index, line in enumerate(lines) if index < MOST_LISTED or index in firsts]
    return shown + [f"and {len(lines) - len(shown)} more like these."] * (len(shown) < len(lines))


def check_folders(domains: Sequence[Domain]) -> Findings:
    """For `check`, which reads every label and does not know which folder will be the source."""
    findings = _read_all(domains, domains)
    for domain in domains:
        findings.problems += [doubt.text for doubt in domain.doubts] + _stray_labels(domain)
        if any(case.label for case in domain.part("train")):
            # Beside labels without an image, they are likely misnamed. Otherwise the folder is a valid target.
            unlabelled = _unlabelled(domain, "A source needs one; a target does not.")
            (findings.problems if domain.stray_labels else findings.warnings).extend(unlabelled)
        findings.problems += [text for text, _ in _repeats([domain], findings.seen)]
    known = set(findings.problems)
    findings.warnings += [text for text, _ in _repeats(domains, findings.seen) if text not in known]
    findings.problems += _mismatched_structures(domains) + _unlike_numbers(domains, findings.seen)
    for domain in domains:
        _note_shared_patients(domain, findings)
    return findings


def check_study(study: Study, same_structures: bool = True) -> Findings:
    """For the start of training, which opens no label of a target, and is stopped by none.

    Args:
        same_structures: whether the first source says which to segment, rather than a model to go on from.
    """
    labelled = study.given_sources if study.labelled else []
    domains = study.given_sources + [target for target in study.targets if target not in study.given_sources]
    findings = _read_all(domains, labelled)
    for domain in labelled:
        unlabelled = _unlabelled(domain, "Add it, or move the image out of the source.")
        has_labels = any(case.label for case in domain.part("train"))
        findings.problems += [doubt.text for doubt in domain.doubts]
        findings.problems += unlabelled if has_labels or domain.doubts else [study.no_labels(domain)]
        (findings.problems if unlabelled else findings.warnings).extend(_stray_labels(domain))
    for text, leaks in _repeats(domains, findings.seen):
        (findings.problems if leaks else findings.warnings).append(text)
    for domain in domains:
        _note_shared_patients(domain, findings)
    findings.problems += _unlike_numbers(labelled, findings.seen)
    if labelled and same_structures and not study.labels:
        findings.problems += _mismatched_structures(labelled)
        findings.warnings += _left_out_structures(labelled)
        named_targets = [target for target in study.targets if target.structures]
        findings.warnings += _mismatched_structures([labelled[0], *named_targets])
    return findings


def _read_all(domains: Sequence[Domain], labelled: Sequence[Domain]) -> Findings:
    findings = Findings()
    for domain in domains:
        with ThreadPoolExecutor(READERS) as pool:
            table = _own_table(domain, findings) if domain in labelled else None
            for one in pool.map(_read, domain.cases, [table] * len(domain.cases)):
                findings.seen |= one.seen
                findings.problems += one.problems
                findings.warnings += one.warnings
        seen = {case.image: findings.seen[case] for case in domain.cases if case in findings.seen}
        problems, warnings = size_findings({image: scan.size for image, scan in seen.items()})
        findings.problems += problems + _mixed_modalities(seen) + _mixed_channels(seen) + _masks_among(seen)
        findings.warnings += warnings + _empty_labels(domain, findings.seen)
    sizes = {d.name: [findings.seen[case].size for case in d.cases if case in findings.seen] for d in domains}
    findings.warnings += unlike_domains({name: each for name, each in sizes.items() if each})
    return findings


def _own_table(domain: Domain, findings: Findings) -> tuple[Structure, ...]:
    try:
        return table_of(domain)
    except UserError as error:
        findings.problems.append(str(error))
        return ()


def _read(case: Case, table: tuple[Structure, ...] | None) -> Findings:
    """Its label is opened only if there is a `table`, which may be empty."""
    findings, image, values = Findings(), None, None
    try:
        image = case.read(None)
    except UserError as error:
        findings.problems.append(str(error))
    try:
        if case.label and table is not None:
            values = _voxel_counts(LabelMap.read(case.label, table, image), table)
    except UserError as error:
        findings.problems.append(str(error))
    if image is not None:
        orientation = "".join(nib.aff2axcodes(image.affine))
        size = ScanSize(image.shape, image.spacing, image.is_picture)
        hounsfield = tuple(is_hounsfield(volume, image.modality) for volume in image.voxels)
        like_mask = all(map(is_mask, image.voxels))
        findings.seen[case] = Seen(
            size, orientation, names_of(image), hounsfield, voxel_digest(image), values, like_mask
        )
        findings.warnings += [f"{case.image}: {image.warning}"] * bool(image.warning)
    return findings


def _voxel_counts(label: LabelMap, table: Sequence[Structure]) -> Counter[int]:
    by_key = {structure_key(structure.name): structure.values[0] for structure in table}
    stored = value_counts(label.scan.voxels)
    counts: Counter[int] = Counter()
    for value, name in label.names.items():
        counts[by_key.get(structure_key(name), value)] += stored[value]
    return counts


def voxel_digest(image: Scan) -> str:
    """A hash that is the same in any format and axis order. Colours count by their grey, as in stored splits."""
    digest = hashlib.sha256()
    for volume in as_grey(image).voxels:
        upright = nib.orientations.apply_orientation(volume, nib.io_orientation(image.affine))
        digest.update(str(upright.shape).encode())
        for plane in upright.T:
            digest.update(plane.tobytes())
    return digest.hexdigest()[:24]


def _stray_labels(domain: Domain) -> list[str]:
    counts = Counter((label.parent, stem_of(label)) for label in domain.stray_labels)
    return [
        f"{label}: another label has its name too. Remove one."
        if counts[label.parent, stem_of(label)] > 1
        else f"{label}: no image has its name. Rename it after its image, or pair the two in a list."
        for label in domain.stray_labels
    ]


def _unlabelled(domain: Domain, remedy: str) -> list[str]:
    in_doubt = {case.name for doubt in domain.doubts for case in doubt.cases}
    cause = "the list gives it no label" if domain.layout.startswith(LIST_LAYOUT) else "no label has its name"
    cases = [case for case in domain.part("train") if not case.label and case.name not in in_doubt]
    return [f"{case.image}: {cause}. {remedy}" for case in cases]


def _empty_labels(domain: Domain, seen: dict[Case, Seen]) -> list[str]:
    """Where they are the exception. Many scans have no fluid or tumour."""
    labels = {case.label: seen[case].values for case in domain.cases if case in seen and seen[case].values is not None}
    empty = [label for label, values in labels.items() if not values]
    rare = not domain.is_oct and len(empty) <= max(1, len(labels) / 10)
    return [f"{label}: is empty, unlike the other labels. Check that it was saved." for label in empty if rare]


def _masks_among(seen: dict[Path, Seen]) -> list[str]:
    """Only some files are opened to sort a folder. Where all scans look like masks, they may be phantoms."""
    masks = [image for image, scan in seen.items() if scan.is_like_mask]
    text = "holds a few whole values, so it is a mask among the scans. Move it, or name it after its scan, as p1_seg."
    return [f"{image}: {text}" for image in masks if len(masks) < len(seen)]


def _mixed_modalities(seen: dict[Path, Seen]) -> list[str]:
    mostly_ct = 2 * sum(any(scan.hounsfield) for scan in seen.values()) > len(seen)
    return [
        f"{image}: is {'not ' * mostly_ct}CT in Hounsfield units, unlike most. Keep one modality in a folder."
        for image, scan in seen.items()
        if any(scan.hounsfield) != mostly_ct
    ]


def _mixed_channels(seen: dict[Path, Seen]) -> list[str]:
    """Pictures in grey and in colour may share a folder, since a grey model takes both."""
    volumes = {image: scan.channels for image, scan in seen.items() if not scan.size.is_picture}
    return [
        f"{image}: has {in_words(names)}, where most have {in_words(usual)}. Give every case the same ones."
        for usual, _ in Counter(volumes.values()).most_common(1)
        for image, names in volumes.items()
        if len(names) != len(usual)
    ]


def _repeats(domains: Sequence[Domain], seen: dict[Case, Seen]) -> list[tuple[str, bool]]:
    """Each scan that is there twice, and whether it lies in both the training and the test part of one domain."""
    earlier: dict[str, list[tuple[Domain, Case]]] = {}
    found = []
    for domain in domains:
        for case in (case for case in domain.cases if case in seen):
            twins = earlier.setdefault(seen[case].voxels, [])
            leaks = [twin for home, twin in twins if home is domain and twin.part != case.part]
            if twins:
                twin = (leaks or [twin for home, twin in twins if home is domain] or [twins[0][1]])[0]
                text = f"{case.image}: is the same scan as {twin.image}. Remove one, or a test score may be too high."
                found.append((text, bool(leaks)))
            twins.append((domain, case))
    return found


def _note_shared_patients(domain: Domain, findings: Findings) -> None:
    """Between a folder's own training and test parts. DICOM's id is proof of that, and a name only a sign."""
    trained = {case.patient: case for case in domain.part("train") if case.patient}
    for case in domain.part("test"):
        if twin := trained.get(case.patient or ""):
            how = "is listed as" if domain.lists_patients else "is named like"
            sign = "has the patient id of" if is_proven(case.patient) else f"{how} a scan of the same patient as"
            (findings.problems if is_proven(case.patient) else findings.warnings).append(
                f"{case.image}: {sign} the training scan {twin.image}. "
                "Keep each patient in one part, or a test score may be too high."
            )


def _tables(domains: Sequence[Domain]) -> dict[Domain, tuple[Structure, ...]]:
    """Of the labelled domains. One that cannot be read has been reported already."""
    tables = {}
    for domain in domains:
        with suppress(UserError):
            if any(case.label for case in domain.cases):
                tables[domain] = table_of(domain)
    return tables


def _mismatched_structures(domains: Sequence[Domain]) -> list[str]:
    """Structures match by name, so one that the first domain has may not go by another name in the others."""
    named = {domain: table for domain, table in _tables(domains).items() if table}
    wanted = [structure for table in list(named.values())[:1] for structure in table if structure.default]
    return [problem for domain in named if (problem := misnamed(domain, wanted))]


def _left_out_structures(sources: Sequence[Domain]) -> list[str]:
    """The first source's table says what is segmented."""
    tables = _tables(sources)
    known = {structure_key(structure.name) for structure in tables.get(sources[0], ())}
    return [
        f"{domain.folder}: also labels {names}, which will not be segmented. "
        f"To segment that too, declare it in the dataset.json of {sources[0].folder}."
        for domain, table in tables.items()
        if (names := ", ".join(repr(s.name) for s in table if structure_key(s.name) not in known))
    ]


def _unlike_numbers(domains: Sequence[Domain], seen: dict[Case, Seen]) -> list[str]:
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
