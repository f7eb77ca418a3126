"""Making cases of scans in subfolders: which part of a path is the case's name, and which files are its channels."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case, Split
from scanbridge.data.discovery.contents import holds_ct, share_a_grid
from scanbridge.data.discovery.path_words import (
    BATCH_WORDS,
    SCAN_WORDS,
    SEPARATORS,
    SEQUENCE,
    Words,
    find_run,
    own_words,
    split_named,
    steps_to,
    words_in,
)
from scanbridge.io.formats import suffix_of

COMPARED = 3  # cases whose files' grids are compared


def cases_of(scans: Mapping[Path, Path], root: Path, may_join: bool) -> list[Case]:
    """`scans` holds the path that each is named after. Labels have no say here, so a target's cannot steer training.

    Args:
        may_join: whether files may be the channels of one case.
    """
    steps = {scan: steps_to(place, root) for scan, place in scans.items()}
    groups = channel_groups(steps) if may_join and all(len(own) > 1 for own in steps.values()) else []
    groups = groups or [(own, {"": scan}) for scan, own in steps.items()]
    splits = [split_named(own[:-1]) for own, _ in groups]
    cases = []
    for name, split, (_, files) in zip(names_from([own for own, _ in groups]), splits, groups, strict=True):
        case = Case(name, tuple(files.values()), channels=tuple(files) if len(files) > 1 else ())
        # A word in every path, as in `test_01/ct.nii`, divides nothing. `train/` still spares a share for testing.
        stated: Split | None = split if split != "train" and set(splits) != {split} else None
        cases.append(case.in_split(stated))
    return cases


def names_from(paths: Sequence[Words]) -> list[str]:
    """Each path's steps that tell it from the others, joined: `case_07/imaging` is `case_07`."""
    if all(len(steps) == 1 for steps in paths):
        return [steps[0] for steps in paths]
    everywhere = set.intersection(*map(set, paths))
    # `001/img001` repeats its folder. `1/visit1` does so by chance, if there is a `2/visit1` too.
    numbered = [steps for steps in paths if any(map(str.isdecimal, steps[:-1]))]
    keep_numbers = any(without_repeats(steps, False) == without_repeats(steps, True) for steps in numbered)
    brief = [_name(steps, everywhere, keep_numbers, keep_collections=False) for steps in paths]
    if len({name.casefold() for name in brief}) == len(brief):
        return brief
    return [_name(steps, everywhere, keep_numbers, keep_collections=True) for steps in paths]


def _name(steps: Words, everywhere: set[str], keep_numbers: bool, keep_collections: bool) -> str:
    *folders, stem = steps
    if not keep_collections:
        folders = [folder for folder in folders if not _is_collection(folder)]
    kept = [folder for folder in folders if folder not in everywhere]
    if stem and (not kept or (stem not in everywhere and own_words(stem))):
        kept.append(stem)
    if kept == [stem] and folders and not own_words(SEQUENCE.sub("", stem)):  # the only case, as in `p1/ct`
        return next((folder for folder in reversed(folders) if own_words(folder)), stem)
    return "_".join(without_repeats(kept, keep_numbers)) or next(step for step in reversed(steps) if step)


def _is_collection(folder: str) -> bool:
    """Such as `images`, `Training Batch 2` and `volume_pt1`."""
    return not own_words(folder) or bool(split_named([folder]) or set(words_in(folder)) & (BATCH_WORDS | SCAN_WORDS))


def without_repeats(steps: Sequence[str], keep_numbers: bool) -> list[str]:
    """Without the folders that a later step names again, as in `sub-01/sub-01_T2w`."""
    return [
        step
        for at, step in enumerate(steps)
        if (keep_numbers and step.isdecimal())
        or all(find_run(words_in(step), words_in(later)) is None for later in steps[at + 1 :])
    ]


def channel_groups(steps: Mapping[Path, Words], must_align: bool = False) -> list[tuple[Words, dict[str, Path]]]:
    """Files that differ only in the name of a sequence, and share a grid, are the channels of one case.

    Each group comes with its path without that name. There are none if the files are not like that.

    Args:
        must_align: whether to refuse such files on different grids, rather than leave them as separate cases.
    """
    groups: dict[Words, dict[str, Path]] = defaultdict(dict)
    for scan, own in steps.items():
        sequences = SEQUENCE.findall("/".join(own))
        files = groups[tuple(_without_sequence(step, sequences[-1]) for step in own) if sequences else own]
        if not sequences or not suffix_of(scan) or sequences[-1].lower() in files:
            return []
        files[sequences[-1].lower()] = scan
    usual = Counter(tuple(sorted(files)) for files in groups.values()).most_common()
    channels = max(usual, key=lambda pair: (pair[1], len(pair[0])), default=((), 0))[0]
    compared = [list(files.values()) for files in groups.values() if len(files) == len(channels)][:COMPARED]
    # T1 and T2 are MR sequences. In the name of a CT they count visits.
    if len(channels) < 2 or ({"t1", "t2"} <= set(channels) and any(map(holds_ct, compared[0][:2]))):
        return []
    if not any(map(on_one_grid, compared)):
        if not must_align:
            return []
        first, *rest = compared[0]
        other = next(file for file in rest if not share_a_grid(first, file))
        raise UserError(
            f"{first} and {other.name} are named as channels of one case, but do not share a grid. "
            "Resample each case's files onto one grid, or name the scans to use in a list."
        )
    for files in groups.values():
        if missing := [channel for channel in channels if channel not in files]:
            raise UserError(
                f"{next(iter(files.values()))}: its case has no {' or '.join(missing)} file, as most others do. "
                "Add what is missing, move the case away, or name the files to use in a list."
            )
    return [(own, {channel: files[channel] for channel in channels}) for own, files in groups.items()]


def on_one_grid(files: Sequence[Path]) -> bool:
    return all(share_a_grid(files[0], other) for other in files[1:])


def _without_sequence(step: str, sequence: str) -> str:
    return re.sub(rf"(?i)[ _.-]?(?={SEQUENCE.pattern}){sequence}(?![^\W_])", "", step).strip(SEPARATORS)


def names_of_files(files: Sequence[Path]) -> list[str]:
    """Their own names where those differ. Files that share one, such as `ct.nii.gz`, are named after their folders."""
    own = [steps_to(file, file.parent)[0] for file in files]
    if len({name.casefold() for name in own}) == len(own):
        return own
    root = common_folder(files)
    return names_from([steps_to(file, root) for file in files])


def common_folder(files: Sequence[Path]) -> Path:
    try:
        return Path(os.path.commonpath([file.parent for file in files]))
    except ValueError:  # they lie on different drives
        return Path(files[0].anchor)
