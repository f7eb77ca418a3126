"""Reading patients from the names of cases.

A name is a row of fields, as `ulm`, `07` and `frame2` in `ulm_07_frame2`. One field is the patient's id. A patient is
the name up to that id. Cases that would be one patient under another likely reading are kin, and are never split.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from scanbridge.data.dataset import SIDES
from scanbridge.data.discovery.path_words import SCAN_WORDS, SEQUENCE

FEWEST_PATIENTS = 3  # to split by
MANY_PEOPLE = 8  # more than a folder has sequences or diseases
MOST_VOLUMES = 50  # of one patient

PERSON = "patient|pat|subject|subj|participant|animal|mouse|rat"
PATIENT = f"{PERSON}|pt|p|sub|case|id"  # these may also number the scans of a PERSON
SITE = "site|center|centre|hospital|batch"
VISIT = "ses|session|visit|tp|timepoint|day|week|month|year|frame|phase|slice|run"
DATE = re.compile(r"(?<![\dA-Za-z])(?:19|20)\d\d([-_.]?)(?:0[1-9]|1[0-2])\1(?:0[1-9]|[12]\d|3[01])(?!\d)")
FIELD = re.compile(rf"(?:sub-|(?:{PATIENT}|{SITE}|{VISIT})[-_ ](?=\d))?[^\W_]+", re.IGNORECASE)
NUMBERED = re.compile(r"(?P<word>[^\W\d_]*)[-_ ]?(?P<number>\d+)(?P<tail>[^\W\d_]*$)?")


class _Field(NamedTuple):
    """`value` is a number without its leading zeros, or else the whole text. `end` is its place in the name."""

    word: str
    value: str
    is_id: bool
    end: int
    tail: str = ""

    @property
    def text(self) -> str:
        return self.word + self.value + self.tail


@dataclass
class Grouping:
    """Each case's patient, by the case's name.

    Attributes:
        kin: for the cases of several patients who may be one, the same text.
        rivals: a name and two of its fields, if either may be the patient and no split is sound for both.
    """

    patients: dict[str, str]
    kin: dict[str, str] = field(default_factory=dict)
    rivals: tuple[str, str, str] | None = None


def grouping_of(names: Sequence[str], are_pictures: bool = False) -> Grouping:
    """`patient7_frame1` and `patient7_frame9` are the patient `patient7`, and a lone name is its own.

    Args:
        are_pictures: a patient may then have more slices than the folder has patients.
    """
    rows = _rows(names)
    named = {name: at for name, row in rows.items() if (at := _named_id(row)) is not None}
    others = {name: row for name, row in rows.items() if name not in named}
    places, links, rivals = _unnamed_ids(others, are_pictures)
    links.append({name: rows[name][at].value for name, at in named.items()})
    places |= named
    ends = {name: rows[name][at].end for name, at in places.items()}
    keys = {name: tuple(each.text for each in rows[name][: at + 1]) for name, at in places.items()}
    patients = _labelled(names, [keys], ends)
    kin = _labelled(names, [keys, *links], ends)
    members = Counter(kin[name] for name in {patient: name for name, patient in patients.items()}.values())
    return Grouping(patients, {name: group for name, group in kin.items() if members[group] > 1}, rivals)


def _rows(names: Sequence[str]) -> dict[str, list[_Field]]:
    """Without dates, visits, sides and sequences, and without the first fields if all names have the same."""
    texts = {name: DATE.sub(lambda date: " " * len(date[0]), name) for name in names}
    chunks = {name: list(FIELD.finditer(text)) for name, text in texts.items()}
    shapes = Counter(shape for own in chunks.values() for shape in {_shape(chunk[0]) for chunk in own})
    usual = {shape for shape, count in shapes.items() if 2 * count > len(names)}
    rows = {name: [each for chunk in own for each in _fields(chunk, usual)] for name, own in chunks.items()}
    # `T1`, `T2` and `T3` are sequences or times. `T1` to `T40` are patients.
    has_long_t = any(re.match(r"(?i)t\d\d", chunk[0]) for own in chunks.values() for chunk in own)
    visit = re.compile(VISIT + "|t" * (not has_long_t))
    for name, row in rows.items():
        kept = [each for each in row if not visit.fullmatch(each.word)]
        rows[name] = kept if any(each.is_id for each in kept) else [e for e in row if e in kept or e.word == "t"]
    while rows and all(rows.values()) and len({row[0].text for row in rows.values()}) == 1:
        if _named_id(next(iter(rows.values()))) == 0:
            break
        rows = {name: row[1:] for name, row in rows.items()}
    return rows


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", text.casefold())


def _fields(chunk: re.Match[str], usual_shapes: set[str]) -> list[_Field]:
    """`p01v2` is two fields if most names have its shape. Otherwise it is one code, as `0c25a2` is."""
    text = chunk[0].casefold()
    numbers = list(NUMBERED.finditer(text))
    if text in SIDES or (SEQUENCE.fullmatch(text) and text not in ("t1", "t2")):
        return []
    if re.match(r"sub-\D", text):  # BIDS allows letters in an id
        return [_Field("sub", text.removeprefix("sub-"), True, chunk.end())]
    if not numbers or (len(numbers) > 1 and _shape(text) not in usual_shapes) or re.fullmatch(SITE, numbers[0]["word"]):
        return [_Field("", text, bool(numbers) and not re.match(SITE, text), chunk.end())]
    tails = ["" if match["tail"] in (None, *SIDES) else match["tail"] for match in numbers]
    return [
        _Field(match["word"], str(int(match["number"])), True, chunk.start() + match.end("number"), tail)
        for match, tail in zip(numbers, tails, strict=True)
    ]


def _named_id(row: Sequence[_Field]) -> int | None:
    named = (at for words in (PERSON, PATIENT) for at, each in enumerate(row) if re.fullmatch(words, each.word))
    return next(named, None)


def _unnamed_ids(
    rows: Mapping[str, Sequence[_Field]], are_pictures: bool
) -> tuple[dict[str, int], list[dict[str, str]], tuple[str, str, str] | None]:
    """Where each name's patient ends, the values that make cases kin, and any rival readings."""
    ids = {name: [at for at, each in enumerate(row) if each.is_id] for name, row in rows.items()}
    first, second = ({name: rows[name][own[n]].value for name, own in ids.items() if len(own) > n} for n in (0, 1))
    words = {name: row[0].text for name, row in rows.items() if row and not (row[0].is_id and not row[0].word)}
    words = {name: rows[name][0].word or word for name, word in words.items()}
    last = {name: row[-1].text for name, row in rows.items() if len(row) > 1 and not row[-1].is_id}
    firsts, seconds, people, lasts = map(_count, (first, second, words, last))
    # The last of several numbers counts a patient's scans, as in `TCGA-18-5592_0`.
    places = {name: own[max(0, len(own) - 2)] for name, own in ids.items() if own}
    whole = {name: own[-1] for name, own in ids.items() if own}

    if people >= MANY_PEOPLE or people > max(firsts, FEWEST_PATIENTS - 1, lasts - 1):  # `smith_1`, or `ulm_1`
        return {name: 0 for name in words if not ids[name]} | places, [words], None
    if not second:
        if firsts < FEWEST_PATIENTS:  # `pre_smith` and `post_smith`
            return places, [last] * (lasts >= FEWEST_PATIENTS), _rivals(words, last)
        if _can_split([first, last]) and lasts >= MANY_PEOPLE:  # `001_smith` and `002_smith`
            return places, [first, last], None
        # The numbers may count each person's scans if they start anew for most words, and those are not like `site2`.
        counted = {word for name, word in words.items() if first.get(name) in ("0", "1") and not re.match(SITE, word)}
        may_count = 2 * len(counted) > people and (are_pictures or firsts <= MOST_VOLUMES)
        rivals = _rivals(first, last) if lasts > firsts else _rivals(words, first) if may_count else None
        return places, [first], rivals

    firsts = len({rows[name][ids[name][0]].text for name in second})
    if firsts < FEWEST_PATIENTS <= seconds:  # `2021_007`, unless these are two patients' slices
        example = next(iter(second))
        return (
            (places, [first], (example, first[example], second[example])) if are_pictures else (whole, [second], None)
        )
    # Volumes such as `02_117` may be a hospital's patients just as well as a patient's scans, and so may `wk2_pig3`.
    has_word = firsts < MANY_PEOPLE and all(rows[name][ids[name][1]].word not in {"", *SCAN_WORDS} for name in second)
    is_unclear = (seconds > firsts or (has_word and seconds >= FEWEST_PATIENTS)) and not are_pictures
    places = whole if is_unclear else places
    if not _recurs(first, second) or (are_pictures and seconds > firsts):
        return places, [first], None
    if _can_split([first, second]):
        return places, [first, second], None
    return places, [first], _rivals(first, second) if is_unclear else None


def _count(column: Mapping[str, str]) -> int:
    return len(set(column.values()))


def _can_split(columns: Sequence[Mapping[str, str]]) -> bool:
    """Whether enough groups remain once the names that share a value in any of the columns are kept together."""
    names = list(dict.fromkeys(name for column in columns for name in column))
    return _count(_labelled(names, columns, {})) >= FEWEST_PATIENTS


def _recurs(first: Mapping[str, str], second: Mapping[str, str]) -> bool:
    """Whether most names have a `second` value that also comes after another `first` one."""
    holders = Counter(value for _, value in {(first.get(name), value) for name, value in second.items()})
    return 2 * sum(holders[value] > 1 for value in second.values()) > len(second)


def _rivals(first: Mapping[str, str], second: Mapping[str, str]) -> tuple[str, str, str] | None:
    """A name with its two values, if either column may be the patient and no split is sound for both."""
    if (
        min(_count(first), _count(second)) < FEWEST_PATIENTS
        or not _recurs(first, second)
        or _can_split([first, second])
    ):
        return None
    return next(((name, first[name], second[name]) for name in second if name in first), None)


def _labelled(names: Sequence[str], links: Sequence[Mapping[str, Hashable]], ends: Mapping[str, int]) -> dict[str, str]:
    """Names that share a value in any of `links` are one group, which is called after its first name, up to `ends`."""
    groups = {name: [name] for name in names}
    for values in links:
        by_value = defaultdict(list)
        for name, value in values.items():
            by_value[value].append(name)
        for first, *others in by_value.values():
            for other in others:
                small, large = sorted((groups[first], groups[other]), key=len)
                if small is not large:
                    large += small
                    groups |= dict.fromkeys(small, large)
    distinct = list({id(group): group for group in groups.values()}.values())
    if len(distinct) == len(names):
        return {name: name for name in names}
    labels = [min(group)[: ends.get(min(group))] for group in distinct]
    counts = Counter(labels)  # `12a` and `12b` must not both be called `12`
    return {n: label if counts[label] == 1 else min(g) for g, label in zip(distinct, labels, strict=True) for n in g}
