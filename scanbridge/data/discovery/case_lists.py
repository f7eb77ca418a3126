"""A list of cases as DATA: a CSV table or a MONAI datalist. It says what no rule can read from a folder."""

from __future__ import annotations

import csv
import glob
import io
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scanbridge.common.errors import UserError, warn_once
from scanbridge.common.files import file_name, read_json
from scanbridge.data.dataset import Case, Domain, Split
from scanbridge.data.discovery.case_names import common_folder, names_of_files
from scanbridge.data.discovery.contents import holds_mask
from scanbridge.data.discovery.label_tables import with_own_tables, with_table
from scanbridge.data.discovery.path_words import SPLIT_WORDS
from scanbridge.data.labels.files import Label, StructureFiles, files_in
from scanbridge.data.labels.table import TABLE, read_channel_names, read_kind
from scanbridge.io.channels import numbered
from scanbridge.io.formats import suffix_of

LIST_SUFFIXES = (".csv", ".tsv", ".json")
LIST_LAYOUT = "the list "  # followed by its file's name
PLAIN_NAMES = {"cases", "data", "datalist", "dataset", "list"}  # such a list's domain is named after its folder
FILE_COLUMN = re.compile(r"(?P<kind>image|label|mask|segmentation|seg)(?:s\b|(?![a-z]))[\s:_-]*(?P<name>.*)", re.I)
LABEL_KEYS = ("label", "mask", "segmentation", "seg")  # in a datalist
NO_NAMES = {"path", "paths", "file", "files", "filename", "file name"}  # `image_path` is plain `image`
TEXT_COLUMNS = {"case": "case", "split": "split", "domain": "domain"} | dict.fromkeys(
    ("patient", "patientid", "subject", "subjectid"), "patient"
)
NO_VALUE = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}  # as programs write an empty cell


@dataclass
class Row:
    """One listed case. `place` is what messages call it. Each file comes with its channel's or structure's name."""

    place: str
    images: list[tuple[str, Path]] = field(default_factory=list)
    labels: list[tuple[str, Path]] = field(default_factory=list)
    text: dict[str, str] = field(default_factory=dict)


def is_list(path: Path) -> bool:
    return path.suffix.lower() in LIST_SUFFIXES and not path.is_dir()


def listed_domains(path: Path) -> list[Domain]:
    """One domain, unless a `domain` column names several."""
    if not path.exists():
        raise UserError(f"{path}: no such file. Check the path.")
    rows = _datalist_rows(path) if path.suffix.lower() == ".json" else _table_rows(path)
    if not rows:
        raise UserError(f"{path}: lists no scan. Add a row for each, with its file under `image`.")
    by_domain = defaultdict(list)
    for row in rows:
        name = path.resolve().parent.name if path.stem.lower() in PLAIN_NAMES else path.stem
        by_domain[row.text.get("domain") or name].append(row)
    return [_domain(name, own, path) for name, own in by_domain.items()]


def _domain(name: str, rows: Sequence[Row], path: Path) -> Domain:
    _require_images(rows)
    names = names_of_files([row.images[0][1] for row in rows])
    cases = [_case(row, name) for row, name in zip(rows, names, strict=True)]
    # A patient's scans stay together, also where only one of their rows gives the split.
    splits = {case.patient: case.split for case in cases if case.patient and case.split}
    cases = [case if case.split else case.in_split(splits.get(case.patient or "")) for case in cases]

    labels = [file for case in cases for file in files_in(case.label)]
    home = common_folder([case.image for case in cases] + labels)
    folder = next((place for place in (home, home.parent, path.parent) if (place / TABLE).is_file()), path.parent)
    if len(declared := read_channel_names(folder)) > 1:
        cases = [case if case.channels else replace(case, channels=declared) for case in cases]
    domain = Domain(name, folder, LIST_LAYOUT + path.name, tuple(cases), **read_kind(folder))
    domain = with_table(domain, *[path] * (path.suffix.lower() == ".json"), folder / TABLE)
    return replace(with_own_tables(domain, home), lists_patients=any(case.patient for case in cases))


def _require_images(rows: Sequence[Row]) -> None:
    """A label is not looked for here, since a target's may be missing."""
    count = max(len(row.images) for row in rows)
    first: dict[Path, Row] = {}
    for row in rows:
        if len(row.images) < max(1, count):
            raise UserError(f"{row.place}: lacks an image. Fill in every image of the case, or delete it.")
        for _, image in row.images:
            if not os.path.exists(image):
                raise UserError(
                    f"{row.place}: there is no {image}. Give its whole path, or that from the list's folder."
                )
        if (earlier := first.setdefault(row.images[0][1], row)) is not row:
            raise UserError(f"{row.place}: lists {row.images[0][1]} again, as {earlier.place} does. Delete one.")


def _case(row: Row, name: str) -> Case:
    channels, images = zip(*row.images, strict=True)
    if len(images) == 1 or not any(channel and not channel.isdecimal() for channel in channels):
        channels = ()
    elif len(set(channels := tuple(own or str(at) for at, own in enumerate(channels)))) < len(images):
        channels = numbered(len(images))
    name, patient = file_name(row.text.get("case", "")) or name, row.text.get("patient") or None
    return Case(name, images, _label(row), patient=patient, channels=channels).in_split(_split(row))


def _label(row: Row) -> Label | None:
    """Masks under one structure's name are united."""
    files = defaultdict(list)
    for name, file in row.labels:
        files[name].append(file)
    if "" in files and len(row.labels) > 1:
        raise UserError(
            f"{row.place}: has several labels. Keep one column `label`, or name each column's structure, as in "
            "`label liver`. Columns of one name are united."
        )
    return files[""][0] if "" in files else StructureFiles.of(files) if files else None


def _split(row: Row) -> Split | None:
    word = row.text.get("split", "")
    if word and word.lower() not in SPLIT_WORDS:
        raise UserError(f"{row.place}: there is no split {word!r}. Write train, validation or test, or leave it empty.")
    return SPLIT_WORDS.get(word.lower())


def _file(text: str, path: Path) -> Path:
    """A list that was made on Windows has backslashes, and Explorer's "Copy as path" adds quotation marks."""
    as_written = path.parent / os.path.expanduser(text)
    file = as_written if os.path.exists(as_written) else path.parent / text.strip('"').replace("\\", "/")
    # Without `..`, unless a linked folder makes that another file.
    short = Path(os.path.normpath(file))
    return short if ".." not in file.parts or os.path.realpath(short) == os.path.realpath(file) else file


def _matching(file: Path) -> list[Path]:
    """The files that a `*` stands for. A pattern that fits none stays, and is named when the label is read."""
    if "*" not in file.name or os.path.exists(file):
        return [file]
    return sorted(filter(suffix_of, file.parent.glob(glob.escape(file.name).replace("[*]", "*")))) or [file]


def _table_rows(path: Path) -> list[Row]:
    header, lines = _read_table(path)
    rows = [Row(f"{path}, line {number}") for number in lines]
    for at, title in enumerate(header):
        cells = [line[at] if at < len(line) else "" for line in lines.values()]
        if column := _text_column(title):
            for row, cell in zip(rows, cells, strict=True):
                row.text[column] = _filled(cell)
            continue
        files = {at: _file(cell, path) for at, cell in enumerate(cells) if _filled(cell)}
        kind, name = _file_column(title, list(files.values()), path)
        for place, file in files.items() if kind else ():
            if kind == "image":
                rows[place].images.append((name, file))
            else:
                rows[place].labels += [(name, each) for each in _matching(file)]
    # `check --list` offers rival masks as `label` and `label 2`. Whichever the user keeps is no structure called 2.
    names = {name for row in rows for name, _ in row.labels}
    for row in rows if "" in names or len(names) == 1 else ():
        row.labels = [("" if name.isdecimal() else name, file) for name, file in row.labels]
    return rows


def _filled(cell: str) -> str:
    return "" if cell.lower() in NO_VALUE else cell


def _text_column(title: str) -> str | None:
    return TEXT_COLUMNS.get(re.sub(r"[\s_-]", "", title).lower())


def _file_column(title: str, files: Sequence[Path], path: Path) -> tuple[str | None, str]:
    """Whether a column holds images or labels, and their channel's or structure's name."""
    match = FILE_COLUMN.fullmatch(title)
    name = title if match is None else "" if match["name"].lower() in NO_NAMES else match["name"]
    # `image quality` is a remark, while `image t2` names files.
    if match and (not name or any(suffix_of(file) or os.path.exists(file) for file in files)):
        return "image" if match["kind"].lower() == "image" else "label", name
    if files and suffix_of(files[0]) and holds_mask(files[0]) is False:
        return "image", name
    if title and files:  # it may be a misspelt `patient`
        warn_once(f"{path}: its column {title!r} is not used. Those that count are image, label, patient and split.")
    return None, name


def _read_table(path: Path) -> tuple[list[str], dict[int, list[str]]]:
    """The header, and the filled lines below it by their numbers. A title may stand above it."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        tables = [_lines(text, delimiter) for delimiter in ",;\t|"]
    except (UnicodeError, csv.Error) as error:
        raise UserError(f'{path}: is not a table in UTF-8. Save it as "CSV UTF-8".') from error
    headers = [(lines, number) for lines in tables for number, line in lines.items() if _is_header(line)]
    if not headers:
        raise UserError(f"{path}: has no column called `image`. Begin it with the line image,label,patient,split")
    lines, start = max(headers, key=lambda pair: (len(pair[0][pair[1]]), -pair[1]))
    header = lines[start]
    below = {number: line for number, line in lines.items() if number > start and line != header}
    for number, line in below.items():
        if any(line[len(header) :]):
            raise UserError(
                f"{path}, line {number}: has more cells than the header. Put a name with a comma in quotes."
            )
    return header, below


def _lines(text: str, delimiter: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    # `write_csv` puts an apostrophe before what a spreadsheet would run as a formula.
    lines = ((reader.line_num, [re.sub(r"^'(?=[=+\-@])", "", cell.strip()) for cell in line]) for line in reader)
    return {number: line for number, line in lines if any(line)}


def _is_header(line: Sequence[str]) -> bool:
    """A path such as `images/1.png` begins like a column's name, and so may a title."""
    matches = [match for cell in line if (match := FILE_COLUMN.fullmatch(cell)) and not re.search(r"[/\\.]", cell)]
    names = [match["name"].lower() for match in matches if match["kind"].lower() == "image"]
    return any(
        name in {"", *NO_NAMES} or (sum(map(bool, line)) > 1 and not re.search("[,;\t|]", name)) for name in names
    )


def _datalist_rows(path: Path) -> list[Row]:
    content, rows = read_json(path), []
    sections = {key: content[key] for key in SPLIT_WORDS if isinstance(content.get(key), list)}
    if not sections:
        raise UserError(f'{path}: has no "training" list, as a MONAI datalist does. Give its folder, or a CSV list.')
    for key, entries in sections.items():
        for number, entry in enumerate(entries, start=1):
            row = Row(f'{path}, entry {number} of "{key}"', text={"split": key})
            entry = entry if isinstance(entry, dict) else {"image": entry}
            label_key = next((key for key in LABEL_KEYS if key in entry), "label")
            for files, given in ((row.images, entry.get("image")), (row.labels, entry.get(label_key))):
                for file in given if isinstance(given, list) else [given] * (given not in (None, "")):
                    if not isinstance(file, str):
                        raise UserError(f"{row.place}: has {file!r} where the path of a file belongs. Correct it.")
                    files.append(("", _file(file, path)))
            for name, value in entry.items():
                if (column := _text_column(name)) in ("case", "patient"):
                    row.text[column] = _filled(str(value).strip())
                elif name not in ("image", label_key) and isinstance(value, str) and suffix_of(Path(value)):
                    warn_once(f"{path}: its key {name!r} is not used. Those that count are image, label and patient.")
            rows.append(row)
    # Every datalist has "training". That is a choice of split only beside labelled cases in another section.
    if not any(row.labels and _split(row) != "train" for row in rows):
        for row in rows:
            row.text["split"] = "" if _split(row) == "train" else row.text["split"]
    return rows
