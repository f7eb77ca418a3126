"""Sorting every file below a folder into scans, masks and what is left out."""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scanbridge.data.discovery.case_names import without_repeats
from scanbridge.data.discovery.contents import has_pages, holds_mask, holds_soft_mask, is_time_series, spread
from scanbridge.data.discovery.dicom_tree import DicomTree
from scanbridge.data.discovery.left_out import IS_PREVIEW, cause_of, walk
from scanbridge.data.discovery.path_words import (
    IMAGE_WORDS,
    MASK_WORDS,
    SEQUENCE,
    own_words,
    says_mask,
    shape_of,
    steps_to,
    words_in,
)
from scanbridge.io.formats import SEGMENTS, is_dicom_file, is_picture, stem_of, suffix_of

IS_DEEPER = "The folder has scans of its own, so those in its subfolders are not used. Move them up, or give a list."
IS_TIME_SERIES = "It holds several volumes, and lies beside a scan that holds one."


@dataclass
class Inventory:
    """What lies below a folder.

    Attributes:
        scans: each scan's file or DICOM folder, with the path that it is named after.
        masks: files, and folders of slices.
        dicom_labels: SEG and RTSTRUCT files.
        left_out: what may be a scan or a mask and is used as neither, with the reason.
    """

    scans: dict[Path, Path] = field(default_factory=dict)
    masks: list[Path] = field(default_factory=list)
    dicom_labels: list[Path] = field(default_factory=list)
    left_out: dict[Path, str] = field(default_factory=dict)


def take_inventory(root: Path, known_scans: Collection[Path] = ()) -> Inventory:
    """`known_scans` are not looked at again, and nothing else then counts as a scan."""
    found, dicom, files, known = Inventory(), defaultdict(list), [], set(known_scans)
    for entry in walk(root):
        if entry in known:
            continue
        if entry.is_file() and suffix_of(entry):
            files.append(entry)
        elif os.access(entry, os.R_OK) and is_dicom_file(entry):
            dicom[entry.parent].append(entry)
        elif cause := cause_of(entry):
            found.left_out[entry] = cause
    tree = DicomTree(root, dicom)
    found.masks, found.dicom_labels = tree.masks, tree.labels

    volumes, pictures = [f for f in files if not is_picture(f)], [f for f in files if is_picture(f)]
    scans, masks = sort_files(volumes, root, [*tree.scans.values(), *known])
    found.masks += masks
    volume_count = len(scans) + len(tree.scans) + sum(not is_picture(scan) for scan in known)
    on_top = Counter(is_picture(file) for file in [*pictures, *scans, *tree.scans.values()] if file.parent == root)
    if not volume_count or (not known and not on_top[False] and on_top[True] > volume_count):
        picture_scans, masks = sort_files(pictures, root, known)
        scans += picture_scans
        found.masks += masks
    else:
        _add_mask_pictures(pictures, root, found)
    if not known:
        _add_scans(scans, tree.scans, root, found)
    return found


def _add_scans(files: Sequence[Path], series: dict[Path, Path], root: Path, found: Inventory) -> None:
    if any(path.parent == root for path in [*files, *series.values()]):
        found.left_out |= {file: IS_DEEPER for file in files if file.parent != root}
    for kind in _grouped(files, lambda file: _kind(file, root)):
        if kind[0].parent != root and len(kind) < len(files) and all(map(is_time_series, spread(kind))):
            found.left_out |= {file: IS_TIME_SERIES for file in kind if _has_one_volume_beside(file)}
    scans = {file: file for file in files if file not in found.left_out} | series
    # Loose DICOM files go last, as they do in `images`.
    found.scans = {scan: scans[scan] for scan in sorted(scans, key=lambda s: (s in series and s.is_file(), scans[s]))}


def _has_one_volume_beside(file: Path) -> bool:
    others = (other for other in file.parent.iterdir() if suffix_of(other) == suffix_of(file))
    return any(not is_time_series(other) and holds_mask(other) is False for other in others)


def _add_mask_pictures(pictures: Sequence[Path], root: Path, found: Inventory) -> None:
    """Beside volumes, a folder of mask pictures is one mask, and so is a TIFF. Other pictures are previews."""
    for own in _grouped(pictures, lambda picture: picture.parent):
        folder, seen = own[0].parent, {holds_mask(picture) for picture in spread(own, 7)}
        is_mask = says_mask(steps_to(own[0], root)) or (True in seen and False not in seen)
        if is_mask and len(own) > 1 and folder != root and not has_pages(own[0]):
            found.masks.append(folder)
        elif is_mask and all(map(has_pages, own)):
            found.masks += own
        else:
            found.left_out |= dict.fromkeys(own, IS_PREVIEW)


def sort_files(files: Sequence[Path], root: Path, elsewhere: Collection[Path] = ()) -> tuple[list[Path], list[Path]]:
    """The scans and the masks among files below `root`. `elsewhere` are further scans.

    Files that are named as the masks of some scan are masks, however odd or damaged, so that no label becomes a scan.
    Otherwise the content decides, since a word may be part of a data set's name, as in `LiverSeg_01`.
    """
    named = {file for file in files if says_mask(steps_to(file, root))}
    is_mask = dict.fromkeys(set(_declared_images([*files, *elsewhere])) & set(files) - named, False)
    is_mask |= _by_content([file for file in files if file not in named and file not in is_mask], root, otherwise=False)
    scans = [*elsewhere, *(file for file in is_mask if not is_mask[file])]
    starts = {words[:end] for words in (own_words(stem_of(scan)) for scan in scans) for end in range(len(words) + 1)}
    places = {own_words(step) for scan in scans if scan != root for step in steps_to(scan, root)} - {()}

    def is_of_a_scan(file: Path) -> bool:
        *folders, stem = map(own_words, steps_to(file, root))
        return stem in starts or not places.isdisjoint(folders)

    unsure = []
    for kind in _grouped((file for file in files if file in named), lambda file: _kind(file, root)):
        if any(map(is_of_a_scan, kind)):
            is_mask |= dict.fromkeys(kind, True)
        else:
            unsure += kind
    is_mask |= _by_content(unsure, root, otherwise=bool(scans))
    is_mask |= dict.fromkeys(_soft_masks([file for file in files if not is_mask[file]], elsewhere, root), True)
    return [file for file in files if not is_mask[file]], [file for file in files if is_mask[file]]


def _by_content(files: Sequence[Path], root: Path, otherwise: bool) -> dict[Path, bool]:
    """Files whose paths differ only in their numbers are of one kind, and a few of them speak for all."""
    seen: dict[Path, bool | None] = {}
    for kind in _grouped(files, lambda file: _kind(file, root)):
        sampled = set(map(holds_mask, spread(kind)))
        if len(sampled) == 1 and None not in sampled:
            seen |= dict.fromkeys(kind, sampled.pop())
            continue
        each = {file: holds_mask(file) for file in kind}
        votes = Counter(each.values())
        seen |= dict.fromkeys(kind, True) if votes[True] >= max(1, 2 * votes[False]) else each
    # A blank or damaged file goes with the largest group that agrees: by its first word, its last, or its folder.
    votes_of: dict[Path, tuple[int, bool]] = {}
    for key in (_first_word, _last_word, lambda file: file.parent) if None in seen.values() else ():
        for fellows in _grouped(files, key):
            verdicts = [verdict for file in fellows if (verdict := seen[file]) is not None]
            for file in fellows if len(verdicts) > 1 and len(set(verdicts)) == 1 else ():
                votes_of[file] = max(votes_of.get(file, (0, False)), (len(verdicts), verdicts[0]))
    fallback = {file: verdict for file, (_, verdict) in votes_of.items()}
    return {file: fallback.get(file, otherwise) if verdict is None else verdict for file, verdict in seen.items()}


def _soft_masks(files: Sequence[Path], elsewhere: Collection[Path], root: Path) -> Iterator[Path]:
    """A blurred mask has many values, and may look like a dark scan. So its name must be a scan's and a word more."""

    def path_words(file: Path) -> tuple[str, ...]:
        steps = without_repeats(steps_to(file, root), keep_numbers=False)
        return tuple(word for step in steps for word in own_words(step) if not SEQUENCE.fullmatch(word))

    scans = {path_words(scan) for scan in (*files, *elsewhere)}
    for kind in _grouped(files, lambda file: _kind(file, root)):
        if any(_extends(path_words(file), scans) for file in spread(kind)):
            yield from kind if all(map(holds_soft_mask, spread(kind))) else ()


def _extends(words: tuple[str, ...], names: Collection[tuple[str, ...]]) -> bool:
    """Whether it is one of `names` with more at its start or end, or with one word more. A further number is not."""
    spans = (span for at in range(1, len(words)) for span in ((0, at), (at, len(words)), (at, at + 1)))
    return any(words[:a] + words[b:] in names and any(map(str.isalpha, words[a:b])) for a, b in spans)


def _declared_images(files: Sequence[Path]) -> Iterator[Path]:
    """Those in a folder such as `images`, unless one is named like another with an ending, as `p1_liver` is."""
    for own in _grouped(files, lambda file: file.parent):
        said = set(words_in(own[0].parent.name))
        if said & IMAGE_WORDS and not said & MASK_WORDS:
            names = {words_in(stem_of(file)) for file in own}
            for file in own:
                words = words_in(stem_of(file))
                if not any(words[:end] in names for end in range(1, len(words))) and suffix_of(file) != SEGMENTS:
                    yield file


def _first_word(file: Path) -> Hashable:
    return shape_of(words_in(stem_of(file))[:1])


def _last_word(file: Path) -> Hashable:
    return shape_of(words_in(stem_of(file))[-1:])


def _kind(file: Path, root: Path) -> Hashable:
    return tuple(shape_of(words_in(step)) for step in steps_to(file, root)), suffix_of(file)


def _grouped(files: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return list(groups.values())
