"""What is wrong with data folders: all of it at once, for `check` and before any training."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import nibabel as nib

from scanbridge.common.errors import UserError
from scanbridge.common.masks import value_counts
from scanbridge.data.checking.findings import Findings, Seen
from scanbridge.data.checking.leaks import note_shared_patients, repeats, voxel_digest
from scanbridge.data.checking.pairs import stray_labels, unlabelled_images
from scanbridge.data.checking.scans import masks_among, mixed_channels, mixed_modalities
from scanbridge.data.checking.sense import nonsense, read_nonsense, sense_of
from scanbridge.data.checking.sizes import ScanSize, size_findings, unlike_domains
from scanbridge.data.checking.tables import left_out_structures, mismatched_structures, unlike_numbers, unnamed_void
from scanbridge.data.dataset import Case, Domain, Structure, structure_key
from scanbridge.data.discovery.contents import is_mask
from scanbridge.data.labels.files import Label
from scanbridge.data.labels.ignoring import is_ignore, without_ignore
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.sparse import sampled_labels
from scanbridge.data.labels.structures import table_of
from scanbridge.data.study import Study
from scanbridge.io.channels import names_of
from scanbridge.io.hounsfield import is_hounsfield

READERS = 2  # scans read at once. Each takes several times its size in memory.


def check_folders(domains: Sequence[Domain]) -> Findings:
    """For `check`, which reads every label and does not know which folder will be the source."""
    findings = _read_all(domains, domains)
    for domain in domains:
        findings.problems += [doubt.text for doubt in domain.doubts] + stray_labels(domain)
        if any(case.label for case in domain.part("train")):
            # Beside labels without an image, they are likely misnamed. Otherwise the folder is a valid target.
            unlabelled = unlabelled_images(domain, "A source needs one; a target does not.")
            (findings.problems if domain.stray_labels else findings.warnings).extend(unlabelled)
        findings.problems += [text for text, _ in repeats([domain], findings.seen)]
    known = set(findings.problems)
    findings.warnings += [text for text, _ in repeats(domains, findings.seen) if text not in known]
    findings.problems += mismatched_structures(domains) + unlike_numbers(domains, findings.seen)
    for domain in domains:
        note_shared_patients(domain, findings)
        findings.warnings += [domain.patient_doubt] if domain.patient_doubt and not domain.part("test") else []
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
        unlabelled = unlabelled_images(domain, "Add it, or move the image out of the source.")
        has_labels = any(case.label for case in domain.part("train"))
        findings.problems += [doubt.text for doubt in domain.doubts]
        findings.problems += unlabelled if has_labels or domain.doubts else [study.no_labels(domain)]
        (findings.problems if unlabelled else findings.warnings).extend(stray_labels(domain))
    for text, leaks in repeats(domains, findings.seen):
        (findings.problems if leaks else findings.warnings).append(text)
    for domain in domains:
        note_shared_patients(domain, findings)
    for domain in study.corrections.values():
        findings.warnings += read_nonsense(domain, domain.cases)
    findings.problems += unlike_numbers(labelled, findings.seen)
    if labelled and same_structures and not study.labels:
        findings.problems += mismatched_structures(labelled)
        findings.warnings += left_out_structures(labelled)
        named_targets = [target for target in study.targets if without_ignore(target.structures)]
        findings.warnings += mismatched_structures([labelled[0], *named_targets])
    return findings


def _read_all(domains: Sequence[Domain], labelled: Sequence[Domain]) -> Findings:
    findings = Findings()
    for domain in domains:
        with ThreadPoolExecutor(READERS) as pool:
            table = _own_table(domain, findings) if domain in labelled else None
            sampled = sampled_labels(domain) if domain in labelled else frozenset()
            for one in pool.map(partial(_read, table=table, sampled=sampled), domain.cases):
                findings.seen |= one.seen
                findings.problems += one.problems
                findings.warnings += one.warnings
        seen = {case.image: findings.seen[case] for case in domain.cases if case in findings.seen}
        problems, warnings = size_findings({image: scan.size for image, scan in seen.items()})
        findings.problems += problems + mixed_modalities(seen) + mixed_channels(seen) + masks_among(seen)
        senses = {
            case: sense for case in domain.cases if case in findings.seen and (sense := findings.seen[case].sense)
        }
        findings.warnings += warnings + nonsense(domain, senses) + unnamed_void(domain, table, findings.seen)
    sizes = {d.name: [findings.seen[case].size for case in d.cases if case in findings.seen] for d in domains}
    findings.warnings += unlike_domains({name: each for name, each in sizes.items() if each})
    return findings


def _own_table(domain: Domain, findings: Findings) -> tuple[Structure, ...]:
    try:
        return table_of(domain)
    except UserError as error:
        findings.problems.append(str(error))
        return ()


def _read(case: Case, table: tuple[Structure, ...] | None, sampled: Collection[Label]) -> Findings:
    """Its label is opened only if there is a `table`, which may be empty."""
    findings, image, label = Findings(), None, None
    try:
        image = case.read(None)
    except UserError as error:
        findings.problems.append(str(error))
    try:
        if case.label and table is not None:
            label = LabelMap.read(case.label, table, image)
    except UserError as error:
        findings.problems.append(str(error))
    if image is not None:
        orientation = "".join(nib.aff2axcodes(image.affine))
        size = ScanSize(image.shape, image.spacing, image.is_picture)
        hounsfield = tuple(is_hounsfield(volume, image.modality) for volume in image.voxels)
        like_mask = all(map(is_mask, image.voxels))
        values = _voxel_counts(label, table or ()) if label else None
        sense = sense_of(label, image, table or (), case.label in sampled) if label else None
        findings.seen[case] = Seen(
            size, orientation, names_of(image), hounsfield, voxel_digest(image), values, like_mask, sense
        )
        findings.warnings += [f"{case.image}: {image.warning}"] * bool(image.warning)
    return findings


def _voxel_counts(label: LabelMap, table: Sequence[Structure]) -> Counter[int]:
    by_key = {structure_key(structure.name): structure.values[0] for structure in table}
    stored = value_counts(label.scan.voxels)
    counts: Counter[int] = Counter()
    for value, name in label.names.items():
        if not is_ignore(name):
            counts[by_key.get(structure_key(name), value)] += stored[value]
    return counts
