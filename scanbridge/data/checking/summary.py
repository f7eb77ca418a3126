"""What `check` says that a folder holds."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from scanbridge.common.errors import UserError
from scanbridge.common.wording import by_channel, times
from scanbridge.data.checking.findings import Findings, Seen
from scanbridge.data.dataset import Domain
from scanbridge.data.discovery.case_lists import LIST_LAYOUT
from scanbridge.data.discovery.left_out import skipped_files, some_paths
from scanbridge.data.labels.files import files_in
from scanbridge.data.labels.ignoring import without_ignore
from scanbridge.data.labels.structures import table_of
from scanbridge.data.patients import describe_patients

SHOWN = 3  # pairs
MOST_SKIPPED = 10  # files that are named for each reason


def summarise_domain(domain: Domain, findings: Findings, among: Sequence[Domain]) -> list[str]:
    """`among` are all the domains that were given, since several may share a folder."""
    seen = [findings.seen[case] for case in domain.cases if case in findings.seen]
    parts = {part: domain.part(part) for part in ("train", "test")}
    counts = [f"{len(cases)} {part} ({sum(bool(c.label) for c in cases)} labelled)" for part, cases in parts.items()]
    facts = [f"Layout       {domain.layout}, in {domain.folder}", f"Cases        {', '.join(counts)}"]
    facts += [*_titled("Pairs", _pairs(domain)), *_titled("Skipped", _skipped(domain, among))]
    facts.append(f"Patients     {describe_patients(domain)}")
    if not seen:
        return facts

    if pictures := [scan for scan in seen if scan.size.is_picture]:
        facts.append(f"Pixels       {_span([scan.size.shape[:2] for scan in pictures])}")
    if volumes := [scan for scan in seen if not scan.size.is_picture]:
        orientations = Counter(scan.orientation for scan in volumes)
        facts += [
            f"Voxels       {_span([scan.size.shape for scan in volumes])}",
            f"Spacing      {_span([scan.size.spacing.round(4) for scan in volumes])} mm",
            f"Orientation  {', '.join(f'{codes} ({count})' for codes, count in orientations.most_common())}",
            f"Intensities  {_intensities(volumes[0])}",
        ]
    channels = Counter(", ".join(scan.channels) if len(scan.channels) > 1 else "one" for scan in seen)
    if set(channels) != {"one"}:
        facts.append(f"Channels     {'; '.join(f'{names} ({count})' for names, count in channels.most_common())}")
    found = defaultdict(list)
    for value, voxels in (pair for scan in seen if scan.values for pair in scan.values.items()):
        found[value].append(voxels)
    labels = [(value, "no name") for value in sorted(found)]
    with suppress(UserError):
        labels = [(structure.values[0], structure.name) for structure in without_ignore(table_of(domain))] or labels
    facts += [f"Label {value:<7}{name}, {_extent(found[value], bool(volumes))}" for value, name in labels]
    if ignored := [scan.sense.ignored for scan in seen if scan.sense and scan.sense.ignored]:
        facts.append(f"Ignored      {_extent(ignored, bool(volumes))}, in no loss and no score")
    return facts


def _extent(voxels: Sequence[int], of_volumes: bool) -> str:
    """`voxels` has a count for each case that holds the structure."""
    cases = f"in {len(voxels)} case{'s' * (len(voxels) != 1)}"
    span = " to ".join(f"{count:,}" for count in sorted({min(voxels), max(voxels)})) if voxels else ""
    size = f"{span} voxels" if of_volumes else f"an area of {span} pixels"
    return f"{cases}, with {size}" if span else cases


def _titled(title: str, lines: Sequence[str]) -> list[str]:
    return [f"{title * (not index):<13}{line}" for index, line in enumerate(lines)]


def _pairs(domain: Domain) -> list[str]:
    """The first few, with the last."""

    def shown(files: Sequence[Path]) -> str:
        inside = all(file.is_relative_to(domain.folder) for file in files)
        return some_paths(files, domain.folder, 4) if inside else ", ".join(map(str, files))

    cases = [case for case in domain.cases if case.label]
    picked = cases if len(cases) <= SHOWN else [*cases[: SHOWN - 1], cases[-1]]
    lines = [f"{case.name}: {shown(case.images)} with {shown(files_in(case.label))}" for case in picked]
    return lines + [f"and {len(cases) - SHOWN} more. --list FILE.csv writes them all."] * (len(cases) > SHOWN)


def _skipped(domain: Domain, among: Sequence[Domain]) -> list[str]:
    """A list uses just what it names."""
    skipped = {} if domain.layout.startswith(LIST_LAYOUT) else skipped_files(domain, among)
    return [f"{some_paths(files, domain.folder, MOST_SKIPPED)}. {cause}" for cause, files in skipped.items()]


def _intensities(scan: Seen) -> str:
    kinds = ["CT in Hounsfield units" if is_ct else "no fixed scale, as in MR" for is_ct in scan.hounsfield]
    return by_channel(scan.channels, kinds)


def _span(values: Sequence[Any]) -> str:
    return " to ".join(dict.fromkeys([times(np.min(values, axis=0)), times(np.max(values, axis=0))]))
