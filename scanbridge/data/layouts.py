"""Recognising data folders as people have them."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from scanbridge.common.errors import UserError, warn_once
from scanbridge.common.files import PathLike
from scanbridge.data.dataset import Case, Domain, Part, Split, Structure
from scanbridge.data.discovery.case_lists import is_list, listed_domains
from scanbridge.data.discovery.case_names import cases_of, common_folder, names_of_files
from scanbridge.data.discovery.channel_files import LOOSE_FILES, with_channels
from scanbridge.data.discovery.contents import holds_mask
from scanbridge.data.discovery.found_labels import with_found_labels
from scanbridge.data.discovery.inventory import Inventory, sort_files, take_inventory
from scanbridge.data.discovery.label_tables import with_table
from scanbridge.data.discovery.left_out import name_left_out, some_paths, warn_of_left_out
from scanbridge.data.discovery.path_words import PART_ENDINGS, SEQUENCE, says_mask
from scanbridge.data.labels.table import TABLE, read_channel_names, read_kind, read_label_table, read_origins
from scanbridge.data.patients import with_patients
from scanbridge.io.dicom.labels import is_dicom_label
from scanbridge.io.dicom.series import is_one_series, loose_series, one_file_a_series
from scanbridge.io.formats import SUFFIXES, dicom_files, scans_in, stem_of, suffix_of, visible_entries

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

IS_MASK = "It holds a few whole values, so it is a mask and no scan."


def as_list(arguments: DataArgument) -> list[PathLike]:
    if arguments is None:
        return []
    return list(arguments) if isinstance(arguments, (list, tuple)) else [arguments]  # type: ignore[list-item]


def find_domains(arguments: DataArgument, most_files: int = 1) -> list[Domain]:
    """The domains in DATA arguments, each a folder, a list or `NAME=PATH`. One argument may hold several.

    Args:
        most_files: of a case, in a folder that does not say. See `with_channels`.
    """
    domains = [domain for argument in as_list(arguments) for domain in _find_domains(str(argument), most_files)]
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


def input_domains(arguments: DataArgument, most_files: int = 1) -> list[Domain]:
    """The scans in INPUT arguments, each a file, a DICOM series, a folder of those, or a list."""
    domains: list[Domain] = []
    loose: dict[tuple[Path, bool], list[Case]] = {}
    for path in _without_masks(one_file_a_series(Path(each).expanduser().absolute() for each in as_list(arguments))):
        if is_list(path) or (path.is_dir() and not is_one_series(path) and not (path / RETOUCH_IMAGE).is_file()):
            domains += _domains_in(path, most_files)
            continue
        if not path.exists():
            raise UserError(f"{path}: no such file or folder. Check the path.")
        scan = path / RETOUCH_IMAGE if (path / RETOUCH_IMAGE).is_file() else path
        if scan.is_dir():
            name_left_out(scan, [scan])
        case = _retouch_case(scan.parent) if scan.name == RETOUCH_IMAGE else Case(case_name(scan), (scan,))
        loose.setdefault((path.parent, bool(case.label)), []).append(case)
    for (folder, is_labelled), cases in loose.items():
        domain = Domain("", folder, LOOSE_FILES, tuple(cases), RETOUCH_STRUCTURES if is_labelled else ())
        domains.append(_with_whole_cases(domain, most_files))
    for domain in domains:
        warn_of_left_out(
            domain.folder, ((label, "It seems to be a mask, of no scan.") for label in domain.stray_labels)
        )
    return _named_after_folders(domains)


def _without_masks(paths: Sequence[Path]) -> list[Path]:
    """A shell's `*.nii.gz` lists the masks too."""
    files = [path for path in paths if suffix_of(path) and path.is_file()]
    if not files:
        return list(paths)
    root = common_folder(files)
    if len(files) == 1 and not says_mask(files[0].parts[-2:]):
        return list(paths)
    masks = {mask for mask in sort_files(files, root)[1] if holds_mask(mask) is not False}
    if len(masks) == len(paths):
        raise UserError(f"{paths[0]}: holds a few whole values, so it is a mask. Give the scan that it belongs to.")
    warn_of_left_out(root, ((file, IS_MASK) for file in files if file in masks))
    return [path for path in paths if path not in masks]


def _named_after_folders(domains: Sequence[Domain]) -> list[Domain]:
    """Scans of one name from several arguments, as in `*/ct.nii.gz`, are told apart by their folders."""
    namesakes = defaultdict(list)
    for domain in domains:
        for case in domain.cases:
            namesakes[case.name.casefold()].append(case)
    names: dict[Case, str] = {}
    for cases in namesakes.values():
        # Numbered names are the cases' own. Two sets that both have a `p1` are a clash, which the user should hear of.
        if len(cases) > 1 and (len(namesakes) == 1 or not re.search(r"\d", SEQUENCE.sub("", cases[0].name))):
            names |= dict(zip(cases, names_of_files([case.image for case in cases]), strict=True))
    return [replace(d, cases=tuple(replace(c, name=names.get(c, c.name)) for c in d.cases)) for d in domains]


def _with_whole_cases(domain: Domain, most_files: int) -> Domain:
    require_distinct(domain.cases)
    if not any(case.channels for case in domain.cases):
        domain = with_channels(domain, most_files)
    require_distinct(domain.cases)  # they have new names
    return domain


def case_name(path: Path) -> str:
    """A scan's name, without the endings by which layouts mark images and labels."""
    stem = unicodedata.normalize("NFC", path.parent.name if path.name == RETOUCH_IMAGE else stem_of(path))
    mmwhs = MMWHS_FILE.fullmatch(stem)
    return mmwhs["case"] if mmwhs else stem


def _images_in(folder: Path) -> list[Path]:
    """Scan files, folders of DICOM, and DICOM series whose files lie in `folder` itself. Masks among them stay out."""
    scans = scans_in(folder) + loose_series(folder) if folder.is_dir() else []
    name_left_out(folder, scans)
    masks = set(sort_files([scan for scan in scans if suffix_of(scan) and scan.is_file()], folder)[1])
    return [scan for scan in scans if scan not in masks]


def _labels_in(folder: Path) -> list[Path]:
    """A SEG or an RTSTRUCT is paired by the series that it names, so its folder is none of these."""
    return [label for label in scans_in(folder) if not any(map(is_dicom_label, islice(dicom_files(label), 1)))]


def _find_domains(argument: str, most_files: int) -> list[Domain]:
    name, equals, rest = argument.partition("=")
    if not (name and equals) or Path(argument).exists():
        return _domains_in(Path(argument).expanduser().absolute(), most_files)
    domains = _domains_in(Path(rest).expanduser().absolute(), most_files)
    if len(domains) > 1:
        raise UserError(f"{rest}: holds {len(domains)} domains, so it cannot be named {name!r}. Give one of them.")
    return [replace(domains[0], name=name)]


def _domains_in(path: Path, most_files: int) -> list[Domain]:
    if is_list(path):
        domains = listed_domains(path)
        for domain in domains:
            require_distinct(domain.cases)
        return domains
    if not path.is_dir():
        raise UserError(f"{path}: {'not a folder or a list' if path.exists() else 'no such folder'}. Check the path.")
    for layout, endings in (("Decathlon", PART_ENDINGS), ("images and labels", {"": "train"})):
        if found := _in_image_folders(path, layout, endings, most_files):
            return [found]
    return _mmwhs(path) or _retouch(path) or _by_general_rule(path, most_files)


def _in_image_folders(folder: Path, layout: str, endings: Mapping[str, str], most_files: int) -> Domain | None:
    """Scans in `images`, or in `imagesTr` and its like. Their folders say what they are, so few files are opened."""
    splits: dict[str, Split | None] = {"validation": "validation"}
    cases = [
        Case(case_name(image), (image,), part="test" if split == "test" else "train", split=splits.get(split))
        for ending, split in endings.items()
        for image in _images_in(folder / f"images{ending}")
    ]
    if not cases:
        return None
    domain = _with_whole_cases(_folder_domain(folder, layout, cases), most_files)
    labels = [label for ending in endings for label in _labels_in(folder / f"labels{ending}")]
    # Once a label there has its scan's very name, the masks in other folders are no rivals.
    names = {name for case in domain.cases for name in (case.name, case_name(case.image))}
    if not names.isdisjoint(map(case_name, labels)):
        return with_found_labels(domain, labels)
    return _with_labels(domain, take_inventory(folder, [file for case in domain.cases for file in case.images]))


def _by_general_rule(folder: Path, most_files: int) -> list[Domain]:
    """First the scans become cases, whatever masks there are. Then the masks are paired with those."""
    if is_one_series(folder):
        found = take_inventory(folder, [folder])
        name_left_out(folder, [folder], but=found.masks)
        domain = _folder_domain(folder, "scans", [Case(case_name(folder), (folder,))])
        return [with_found_labels(domain, found.masks, found.dicom_labels)]
    found = take_inventory(folder)
    if not found.scans:
        warn_of_left_out(folder, found.left_out.items())
        if found.masks or found.dicom_labels:
            mask = (found.masks + found.dicom_labels)[0].relative_to(folder)
            raise UserError(
                f"{folder}: holds no scans, only masks such as {mask}. Give a folder that has the scans too."
            )
        raise UserError(f"{folder}: holds no scans. Expected DICOM series, or files ending {', '.join(SUFFIXES)}.")
    if inner := _data_set_inside(folder, found.scans):
        return _domains_in(inner, most_files)
    channels = read_channel_names(folder)
    cases = cases_of(found.scans, folder, may_join=len(channels) != 1)
    if not channels and cases[0].channels == ("t1", "t2") and len({file.name for file in cases[0].images}) == 1:
        warn_once(
            f"{folder}: its folders t1 and t2 are read as two sequences of one case, but could be two visits. "
            'Say which in dataset.json: {"channel_names": ["t1", "t2"]} for sequences, or '
            '{"channel_names": ["MR"]} for visits.'
        )
    warn_of_left_out(folder, found.left_out.items())
    return [_with_labels(_with_whole_cases(_folder_domain(folder, "scans", cases), most_files), found)]


def _with_labels(domain: Domain, found: Inventory) -> Domain:
    domain = replace(with_found_labels(domain, found.masks, found.dicom_labels), left_out=tuple(found.left_out.items()))
    is_labelled = domain.layout == "scans" and any(case.label for case in domain.cases)
    return replace(domain, layout="scans and masks") if is_labelled else domain


def _data_set_inside(folder: Path, scans: Collection[Path]) -> Path | None:
    """The one subfolder that is a data set of its own, as after unpacking an archive. Several must not be mixed."""
    above = Counter(place for scan in scans for place in scan.parents[: len(scan.parts) - len(folder.parts) - 1])
    homes = [place for place in above if (place / TABLE).is_file() or (place / "imagesTr").is_dir()]
    if len(homes) == 1 and above[homes[0]] == len(scans) and (homes[0] / "imagesTr").is_dir():
        return homes[0]
    is_decathlon = any((home / "imagesTr").is_dir() for home in homes)
    if len(homes) > 1 and (is_decathlon or len(set(map(read_label_table, homes))) > 1):
        raise UserError(f"{folder}: holds several data sets ({some_paths(homes, folder, 5)}). Give each by itself.")
    return None


def require_distinct(cases: Iterable[Case]) -> None:
    seen: dict[str, Case] = {}
    for case in cases:
        # Case-blind, since the masks would overwrite each other on macOS and Windows.
        first = seen.setdefault(case.name.casefold(), case)
        if first is not case:
            raise UserError(f"{first.image} and {case.image} are both the case {case.name!r}. Rename or remove one.")


def _folder_domain(folder: Path, layout: str, cases: list[Case]) -> Domain:
    if all(case.name.endswith("_0000") and stem_of(case.image).endswith("_0000") for case in cases):
        cases = [replace(case, name=case.name.removesuffix("_0000")) for case in cases]  # nnU-Net's channel number
    name, origins = folder.resolve().name if folder.name in ("", "..") else folder.name, read_origins(folder)
    cases = [replace(case, **origins.get(case.name, {})) for case in cases]
    return with_table(Domain(name, folder, layout, tuple(cases), **read_kind(folder)), folder / TABLE)


def _mmwhs(folder: Path) -> list[Domain]:
    subfolders = [folder / f"{modality}_{part}" for modality in MMWHS_TEST_CASES for part in ("train", "test")]
    files = [scan for place in (folder, *subfolders) for scan in scans_in(place)]
    found = [(match, file) for file in files if (match := MMWHS_FILE.fullmatch(stem_of(file)))]

    def select(*wanted: str) -> list[Path]:
        return [file for match, file in found if match.group("modality", "part", "kind") == wanted]

    domains = []
    for modality, numbers in MMWHS_TEST_CASES.items():
        parts: tuple[Part, ...] = ("train", "test")
        cases = [Case(case_name(f), (f,), part=part) for part in parts for f in select(modality, part, "image")]
        require_distinct(cases)
        usual = tuple(f"{modality}_train_{number}" for number in numbers)
        domain = Domain(modality, folder, "MM-WHS", tuple(cases), MMWHS_STRUCTURES, usual)
        domains += [with_found_labels(domain, select(modality, "train", "label"))] if cases else []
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
    for cases in vendors.values():
        require_distinct(cases)
    return [
        Domain(vendor, folder, "RETOUCH", tuple(cases), RETOUCH_STRUCTURES, is_oct=True)
        for vendor, cases in vendors.items()
        if cases
    ]
