"""Cases with a file for each channel, numbered as nnU-Net has them (`case_0000`) or named (`case_ct`)."""

from __future__ import annotations

import re
from dataclasses import replace

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.discovery.case_names import COMPARED, channel_groups, on_one_grid
from scanbridge.data.labels.table import read_channel_names
from scanbridge.io.formats import is_picture, some_names

CHANNEL_FILE = re.compile(r"(?P<case>.+)_(?P<number>\d{4})")
IMAGE_FOLDERS = ("images", "imagesTr", "imagesVa", "imagesVal", "imagesTs")
LOOSE_FILES = "scan"  # the layout of files that were given one by one


def with_channels(domain: Domain, most_files: int = 1) -> Domain:
    """The domain with each case's files together, and with its channels' names.

    Separate cases are numbered in the same way, as in `amos_0001`. So the numbers count channels only where something
    says so: `dataset.json`, `most_files` from a model or a source, or else `_follow_nnunet`. Labels have no say.
    """
    folder = domain.cases[0].image.parent
    names = read_channel_names(folder.parent if folder.name in IMAGE_FOLDERS else folder)
    names = names or read_channel_names(domain.folder)
    if len(names) != 1 and (named := _by_sequence(domain, max(most_files, len(names)))):
        return replace(domain, cases=named)
    matches = {case: match for case in domain.cases if (match := CHANNEL_FILE.fullmatch(case.name))}
    numbers = {case: int(match["number"]) for case, match in matches.items()}
    groups: dict[tuple[str, str], dict[int, Case]] = {}
    for case, match in matches.items():
        groups.setdefault((case.part, match["case"]), {})[numbers[case]] = case
    count = max(numbers.values(), default=0) + 1
    counts_channels = count <= (len(names) or most_files) or (not names and _follow_nnunet([*groups.values()], count))
    names = names if len(names) > 1 else ()

    if counts_channels and len(set(numbers.values())) > 1:
        _require_complete({name: files for (_, name), files in groups.items()}, len(names) or count, names)
        cases = [_joined(name, files) for (_, name), files in groups.items()]
        domain = replace(domain, cases=(*cases, *(case for case in domain.cases if case not in matches)))
    elif counts_channels and names and domain.layout == LOOSE_FILES:  # one channel was picked by its file
        own = {case: (names[number],) for case, number in numbers.items()}
        return replace(domain, cases=tuple(replace(case, channels=own.get(case, names)) for case in domain.cases))
    return replace(domain, cases=tuple(replace(case, channels=names) for case in domain.cases))


def _follow_nnunet(groups: list[dict[int, Case]], count: int) -> bool:
    """Whether several cases in a folder of images each have a volume for every number from 0, on one grid."""
    files = [[case.image for case in group.values()] for group in groups]
    if len(files) < 2 or files[0][0].parent.name not in IMAGE_FOLDERS or is_picture(files[0][0]):
        return False
    return all(len(own) == count for own in files) and all(map(on_one_grid, files[:COMPARED]))


def _by_sequence(domain: Domain, most_files: int) -> tuple[Case, ...]:
    """The cases that files such as `imagesTr/p1_ct` and `imagesTr/p1_pet` make, if any."""
    folders = {case.image.parent.name for case in domain.cases}
    is_in_images = domain.layout != LOOSE_FILES and domain.cases[0].image.parent != domain.folder
    if domain.translated or not (most_files > 1 or (is_in_images and folders <= set(IMAGE_FOLDERS))):
        return ()
    cases = {case.image: case for case in domain.cases}
    steps = {case.image: (case.split or case.part, case.name) for case in domain.cases}
    groups = channel_groups(steps, must_align=is_in_images and "imagesTr" in folders)
    return tuple(
        replace(cases[images[0]], name=name or domain.folder.name, images=images, channels=tuple(files))
        for (_, name), files in groups
        for images in [tuple(files.values())]
    )


def _joined(name: str, files: dict[int, Case]) -> Case:
    images = tuple(files[number].image for number in sorted(files))
    return replace(files[0], name=name, images=images)


def _require_complete(cases: dict[str, dict[int, Case]], count: int, names: tuple[str, ...]) -> None:
    missing = [
        next(iter(files.values())).image.with_name(f"{name}_{number:04}")
        for name, files in cases.items()
        for number in range(count)
        if number not in files
    ]
    if missing:
        needs = f"the channels {', '.join(names)}" if names else f"{count} channels"
        raise UserError(
            f"{missing[0].parent}: lacks {some_names(missing)}, and each case needs {needs}. "
            "Add the missing files, or move those cases away."
        )
