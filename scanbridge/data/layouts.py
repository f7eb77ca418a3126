"""Recognising data folders as people have them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from scanbridge.data.channel_files import LOOSE_FILES, with_channels
from scanbridge.data.dataset import Case, Domain, Part, Structure
from scanbridge.data.label_table import read_kind, read_label_table, read_origins
from scanbridge.data.left_out import name_left_out
from scanbridge.data.patients import with_patients
from scanbridge.errors import UserError
from scanbridge.files import PathLike
from scanbridge.io.dicom_series import is_one_series, loose_series, one_file_a_series
from scanbridge.io.formats import SUFFIXES, scans_in, stem_of, visible_entries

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

RETOUCH_STRUCTURES = (Structure("IRF", (1,)), Structure("SRF", (2,)), Structure("PED", (3,)))
RETOUCH_FOLDER = re.compile(r"RETOUCH-(?P<part>Training|Test)Set-(?P<vendor>.+)", re.IGNORECASE)
RETOUCH_IMAGE, RETOUCH_LABEL = "oct.mhd", "reference.mhd"


def as_list(arguments: DataArgument) -> list[PathLike]:
    if arguments is None:
        return []
    return list(arguments) if isinstance(arguments, (list, tuple)) else [arguments]  # type: ignore[list-item]


def find_domains(arguments: DataArgument, most_files: int = 1) -> list[Domain]:
    """The domains in DATA arguments, each a folder or `NAME=PATH`. The root of MM-WHS or RETOUCH holds several.

    Args:
        most_files: of a case, in a folder that does not say. See `with_channels`.
    """
    found = [domain for argument in as_list(arguments) for domain in _find_domains(str(argument))]
    domains = [_with_whole_cases(domain, most_files) for domain in found]
    require_distinct_names(domains)
    return [with_patients(domain) for domain in domains]


def require_distinct_names(domains: Sequence[Domain]) -> None:
    seen: dict[str, Domain] = {}
    for domain in domains:
        if (first := seen.setdefault(domain.name, domain)) is not domain:
            raise UserError(
                f"{first.folder} and {domain.folder} are both the domain {domain.name!r}. "
                "Give each once, or name them as NAME=PATH."
            )


def find_inputs(arguments: DataArgument, most_files: int = 1) -> list[Case]:
    """The scans in INPUT arguments, each a file, a DICOM series, or a folder of those."""
    cases = [case for domain in input_domains(arguments, most_files) for case in domain.cases]
    require_distinct(cases)
    return cases


def input_domains(arguments: DataArgument, most_files: int = 1) -> list[Domain]:
    """INPUT arguments with what their layouts tell: a name, and labels."""
    domains: list[Domain] = []
    loose: dict[tuple[Path, bool], list[Case]] = {}
    for path in one_file_a_series(Path(argument).expanduser().absolute() for argument in as_list(arguments)):
        if path.is_dir() and not is_one_series(path) and not (path / RETOUCH_IMAGE).is_file():
            domains += _domains_in(path)
            continue
        if not path.exists():
            raise UserError(f"{path}: no such file or folder. Check the path.")
        scan = path / RETOUCH_IMAGE if (path / RETOUCH_IMAGE).is_file() else path
        if scan.is_dir():
            name_left_out(scan, [scan])
        case = _retouch_case(scan.parent) if scan.name == RETOUCH_IMAGE else Case(case_name(scan), (scan,))
        loose.setdefault((path.parent, bool(case.label)), []).append(case)
    for (folder, is_labelled), cases in loose.items():
        domains.append(Domain("", folder, LOOSE_FILES, tuple(cases), RETOUCH_STRUCTURES if is_labelled else ()))
    return [_with_whole_cases(domain, most_files) for domain in domains]


def _with_whole_cases(domain: Domain, most_files: int) -> Domain:
    require_distinct(domain.cases)
    domain = with_channels(domain, most_files)
    require_distinct(domain.cases)  # they have new names
    return domain


def case_name(path: Path) -> str:
    """A scan's name, without the endings by which layouts mark images and labels."""
    stem = unicodedata.normalize("NFC", path.parent.name if path.name == RETOUCH_IMAGE else stem_of(path))
    mmwhs = MMWHS_FILE.fullmatch(stem)
    return mmwhs["case"] if mmwhs else stem


def _images_in(folder: Path) -> list[Path]:
    """Scan files, folders of DICOM, and DICOM series whose files lie in `folder` itself."""
    scans = scans_in(folder) + loose_series(folder) if folder.is_dir() else []
    name_left_out(folder, scans)
    return scans


def _scans_of_input(folder: Path) -> list[Path]:
    if is_one_series(folder):
        name_left_out(folder, [folder])
        return [folder]
    scans = _images_in(folder)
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
    for layout in (_decathlon, _images_and_labels, _mmwhs, _retouch, _just_scans):
        if domains := [domain for domain in layout(folder) if domain.cases]:
            return domains
    raise UserError(
        f"{folder}: holds no scans. Expected imagesTr/, images/, DICOM series or files ending {', '.join(SUFFIXES)}."
    )


def require_distinct(cases: Iterable[Case]) -> None:
    seen: dict[str, Case] = {}
    for case in cases:
        # Case-blind, since the masks would overwrite each other on macOS and Windows.
        first = seen.setdefault(case.name.casefold(), case)
        if first is not case:
            raise UserError(f"{first.image} and {case.image} are both the case {case.name!r}. Rename or remove one.")


def _pair(images: Sequence[Path], labels: Sequence[Path], part: Part) -> tuple[list[Case], list[Path]]:
    """Pair by case name. Returns the cases, and the labels left over."""
    require_distinct(Case(case_name(label), (label,)) for label in labels)
    unpaired = {case_name(label): label for label in labels}
    names = [case_name(image) for image in images]
    if all(name.endswith("_0000") for name in names):  # nnU-Net's channel number
        labelled_as_is = any(name in unpaired for name in names)
        names = [name.removesuffix("_0000") for name in names]
        if labelled_as_is:
            unpaired = {name.removesuffix("_0000"): label for name, label in unpaired.items()}
    cases = [Case(name, (image,), unpaired.pop(name, None), part) for name, image in zip(names, images, strict=True)]
    return cases, list(unpaired.values())


def _decathlon(folder: Path) -> list[Domain]:
    train, stray_train = _pair(_images_in(folder / "imagesTr"), scans_in(folder / "labelsTr"), "train")
    test, stray_test = _pair(_images_in(folder / "imagesTs"), scans_in(folder / "labelsTs"), "test")
    return [_folder_domain(folder, "Decathlon", train + test, stray_train + stray_test)]


def _images_and_labels(folder: Path) -> list[Domain]:
    cases, stray = _pair(_images_in(folder / "images"), scans_in(folder / "labels"), "train")
    domain = _folder_domain(folder, "images and labels", cases, stray)
    # Corrected masks come with the table that `segment` wrote beside them.
    return [replace(domain, structures=domain.structures or read_label_table(folder / "labels"))]


def _just_scans(folder: Path) -> list[Domain]:
    return [_folder_domain(folder, "scans", *_pair(_scans_of_input(folder), [], "train"))]


def _folder_domain(folder: Path, layout: str, cases: list[Case], stray: list[Path]) -> Domain:
    name = folder.resolve().name if folder.name in ("", "..") else folder.name
    kind, origins = read_kind(folder), read_origins(folder)
    cases = [replace(case, **origins.get(case.name, {})) for case in cases]
    return Domain(name, folder, layout, tuple(cases), read_label_table(folder), (), tuple(stray), **kind)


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


def _retouch_case(folder: Path, part: Part = "train") -> Case:
    image, label = folder / RETOUCH_IMAGE, folder / RETOUCH_LABEL
    return Case(case_name(image), (image,), label if label.is_file() else None, part)


def _retouch(folder: Path) -> list[Domain]:
    """Case folders, in `folder` itself or in its vendors' folders."""
    vendors: dict[str, list[Case]] = {}
    for place in (folder, *(entry for entry in visible_entries(folder) if RETOUCH_FOLDER.fullmatch(entry.name))):
        match = RETOUCH_FOLDER.fullmatch(place.name)
        part: Part = "test" if match and match["part"].lower() == "test" else "train"
        cases = [_retouch_case(image.parent, part) for image in sorted(place.glob(f"*/{RETOUCH_IMAGE}"))]
        vendors.setdefault(match["vendor"].lower() if match else place.name, []).extend(cases)
    return [
        Domain(vendor, folder, "RETOUCH", tuple(cases), RETOUCH_STRUCTURES, is_oct=True)
        for vendor, cases in vendors.items()
    ]
