"""Recognising data folders as people have them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from scanbridge.data.dataset import Case, Domain, Part, Structure
from scanbridge.data.label_table import read_label_table
from scanbridge.errors import UserError
from scanbridge.files import PathLike
from scanbridge.io.formats import SUFFIXES, is_scan, scans_in, stem_of

DataArgument = PathLike | Sequence[PathLike] | None

MMWHS_STRUCTURES = (
    Structure("myocardium", (205,)),
    Structure("left atrium", (420, 421)),  # 421 is a stray value in mr_train_1010
    Structure("left ventricle", (500,)),
    Structure("right atrium", (550,), default=False),
    Structure("right ventricle", (600,), default=False),
    Structure("ascending aorta", (820,)),
    Structure("pulmonary artery", (850,), default=False),
)
MMWHS_TEST_CASES = {"ct": (1003, 1008, 1014, 1019), "mr": (1007, 1009, 1018, 1019)}
MMWHS_FILE = re.compile(r"(?P<case>(?P<modality>ct|mr)_(?P<part>train|test)_\d+)_(?P<kind>image|label)")


def as_list(arguments: DataArgument) -> list[PathLike]:
    if arguments is None:
        return []
    return list(arguments) if isinstance(arguments, (list, tuple)) else [arguments]  # type: ignore[list-item]


def find_domains(arguments: DataArgument) -> list[Domain]:
    """The domains in DATA arguments, each a folder or `NAME=PATH`. The root of MM-WHS holds two."""
    return [domain for argument in as_list(arguments) for domain in _find_domains(str(argument))]


def find_inputs(arguments: DataArgument) -> list[Case]:
    """The scans in INPUT arguments, each a file, a DICOM series, or a folder of those."""
    cases: list[Case] = []
    for argument in as_list(arguments):
        path = Path(argument).expanduser().absolute()
        if path.is_file():
            cases.append(Case(case_name(path), path))
        elif scans := _scans_of_input(path):
            cases.extend(Case(case_name(scan), scan) for scan in scans)
        else:
            cases.extend(replace(case, label=None) for domain in _domains_in(path) for case in domain.cases)
    if not cases:
        raise UserError("No scans were given. Name a file or a folder.")
    _require_distinct(cases)
    return cases


def case_name(path: Path) -> str:
    """A scan's name, without the endings by which layouts mark images and labels."""
    stem = unicodedata.normalize("NFC", stem_of(path))
    mmwhs = MMWHS_FILE.fullmatch(stem)
    return mmwhs["case"] if mmwhs else stem


def _scans_of_input(folder: Path) -> list[Path]:
    if is_scan(folder) and folder.is_dir():
        return [folder]
    scans = scans_in(folder)
    return [scan for scan in scans if not (match := MMWHS_FILE.fullmatch(stem_of(scan))) or match["kind"] == "image"]


def _find_domains(argument: str) -> list[Domain]:
    name, equals, rest = argument.partition("=")
    if not (name and equals) or Path(argument).exists():
        return _domains_in(Path(argument).expanduser().absolute())
    domains = _domains_in(Path(rest).expanduser().absolute())
    if len(domains) > 1:
        raise UserError(f"{rest}: holds {len(domains)} domains, so it cannot be named {name!r}. Give one subfolder.")
    return [replace(domains[0], name=name)]


def _domains_in(folder: Path) -> list[Domain]:
    if not folder.is_dir():
        raise UserError(f"{folder}: {'not a folder' if folder.exists() else 'no such folder'}. Check the path.")
    for layout in (_decathlon, _images_and_labels, _mmwhs, _just_scans):
        if domains := [domain for domain in layout(folder) if domain.cases]:
            for domain in domains:
                _require_distinct(domain.cases)
            return domains
    raise UserError(
        f"{folder}: holds no scans. Expected imagesTr/, images/, DICOM series or files ending {', '.join(SUFFIXES)}."
    )


def _require_distinct(cases: Iterable[Case]) -> None:
    seen: dict[str, Case] = {}
    for case in cases:
        # Case-blind, since the masks would overwrite each other on macOS and Windows.
        first = seen.setdefault(case.name.casefold(), case)
        if first is not case:
            raise UserError(f"{first.image} and {case.image} are both the case {case.name!r}. Rename or remove one.")


def _pair(images: Sequence[Path], labels: Sequence[Path], part: Part) -> tuple[list[Case], list[Path]]:
    """Pair by case name. Returns the cases, and the labels left over."""
    _require_distinct(Case(case_name(label), label) for label in labels)
    unpaired = {case_name(label): label for label in labels}
    names = [case_name(image) for image in images]
    if all(name.endswith("_0000") for name in names):  # nnU-Net's channel number
        labelled_as_is = any(name in unpaired for name in names)
        names = [name.removesuffix("_0000") for name in names]
        if labelled_as_is:
            unpaired = {name.removesuffix("_0000"): label for name, label in unpaired.items()}
    cases = [Case(name, image, unpaired.pop(name, None), part) for name, image in zip(names, images, strict=True)]
    return cases, list(unpaired.values())


def _decathlon(folder: Path) -> list[Domain]:
    train, stray_train = _pair(scans_in(folder / "imagesTr"), scans_in(folder / "labelsTr"), "train")
    test, stray_test = _pair(scans_in(folder / "imagesTs"), scans_in(folder / "labelsTs"), "test")
    return [_folder_domain(folder, "Decathlon", train + test, stray_train + stray_test)]


def _images_and_labels(folder: Path) -> list[Domain]:
    cases, stray = _pair(scans_in(folder / "images"), scans_in(folder / "labels"), "train")
    return [_folder_domain(folder, "images and labels", cases, stray)]


def _just_scans(folder: Path) -> list[Domain]:
    return [_folder_domain(folder, "scans", *_pair(_scans_of_input(folder), [], "train"))]


def _folder_domain(folder: Path, layout: str, cases: list[Case], stray: list[Path]) -> Domain:
    name = folder.resolve().name if folder.name in ("", "..") else folder.name
    return Domain(name, folder, layout, tuple(cases), read_label_table(folder), stray_labels=tuple(stray))


def _mmwhs(folder: Path) -> list[Domain]:
    subfolders = [folder / f"{modality}_{part}" for modality in MMWHS_TEST_CASES for part in ("train", "test")]
    files = [scan for place in (folder, *subfolders) for scan in scans_in(place)]
    found = [(match, file) for file in files if (match := MMWHS_FILE.fullmatch(stem_of(file)))]

    def select(*wanted: str) -> list[Path]:
        return [file for match, file in found if match.group("modality", "part", "kind") == wanted]

    domains = []
    for modality, numbers in MMWHS_TEST_CASES.items():
        train, stray = _pair(select(modality, "train", "image"), select(modality, "train", "label"), "train")
        test, _ = _pair(select(modality, "test", "image"), [], "test")
        usual = tuple(f"{modality}_train_{number}" for number in numbers)
        domains.append(Domain(modality, folder, "MM-WHS", (*train, *test), MMWHS_STRUCTURES, usual, tuple(stray)))
    return domains
