"""The words and numbers in a path, and what the usual ones say about a file."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from scanbridge.data.dataset import Split
from scanbridge.io.formats import stem_of

Words = tuple[str, ...]

MASK_WORDS = {
    *("label", "labels", "lbl", "mask", "masks", "msk", "seg", "segs", "segm", "segmentation", "segmentations", "dseg"),
    *("gt", "gth", "gts", "groundtruth", "truth", "annotation", "annotations", "reference", "labelmap", "manual"),
}
IMAGE_WORDS = {"image", "images", "img", "imgs"}
SCAN_WORDS = IMAGE_WORDS | {"imaging", "scan", "scans", "volume", "volumes", "vol", "input", "inputs"}
# They say neither what a file holds nor whose it is.
FILLER_WORDS = {"data", "dataset", "set", "sets", "dicom", "dcm", "anon", "nifti", "nii", "anat", "derivatives", "raw"}
BATCH_WORDS = {"batch", "part", "fold"}
SPLIT_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
PART_FOLDER = re.compile(r"(?:images|labels|masks)(Tr|Va|Val|Ts)")  # as the Decathlon has them
PART_ENDINGS: dict[str, Split] = {"Tr": "train", "Va": "validation", "Val": "validation", "Ts": "test"}
ROLE_WORDS = MASK_WORDS | SCAN_WORDS | FILLER_WORDS | set(SPLIT_WORDS)

# Names of sequences and modalities. Their digits count no case. `pt` is PET, but `pt_07` is a patient.
SEQUENCE = re.compile(
    r"(?<![^\W_])(?:t1(?:ce|gd|[cnw])?|t2(?:star|[fw])?|flair|pdw?|adc|dwi|hbv|swi|ct|ctres|mri?|pet|suv"
    r"|pt(?![ _.-]\d))(?![^\W_])",
    re.IGNORECASE,
)
WORD = re.compile(rf"(?i:{SEQUENCE.pattern}|ground[ _-]?truths?)|\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
SEPARATORS = " _-."


def plain(word: str) -> str:
    """The form in which words are compared: `007` is `7`, and `Ground_Truth` is `groundtruth`."""
    return str(int(word)) if word.isdecimal() else re.sub("ground.?truths?", "groundtruth", word.casefold())


@functools.lru_cache(maxsize=2**16)
def words_in(text: str) -> Words:
    """`LiverSeg_007` is `liver`, `seg` and `7`."""
    return tuple(map(plain, WORD.findall(unicodedata.normalize("NFC", text))))


@functools.lru_cache(maxsize=2**16)
def own_words(text: str) -> Words:
    """Those that may tell one case or structure from another."""
    return tuple(word for word in words_in(text) if word not in ROLE_WORDS)


def shape_of(words: Iterable[str]) -> Words:
    """The same for all names that differ only in their numbers."""
    return tuple("#" if word.isdecimal() else word for word in words)


def find_run(run: Words, words: Words) -> int | None:
    """Where `run` first stands among `words`."""
    return next((at for at in range(len(words) - len(run) + 1) if words[at : at + len(run)] == run), None)


@functools.lru_cache(maxsize=2**16)
def steps_to(path: Path, root: Path) -> Words:
    """The folders between `root` and a file, and then the file's name without its format."""
    steps = (*path.parts[len(root.parts) : -1], stem_of(path))
    return tuple(unicodedata.normalize("NFC", step) for step in steps)


def says_mask(steps: Sequence[str]) -> bool:
    """The last step that has a word for a scan or a mask decides, as in `segmentation/images/1.png`."""
    for step in reversed(steps):
        words = set(words_in(step))
        if words & (MASK_WORDS | SCAN_WORDS):
            return bool(words & MASK_WORDS)
    return False


def split_named(folders: Sequence[str]) -> Split | None:
    """The split that the innermost of these folders' names gives, as `Test_Sets` does."""
    for folder in reversed(folders):
        if match := PART_FOLDER.fullmatch(folder):
            return PART_ENDINGS[match[1]]
        if word := next((word for word in words_in(folder) if word in SPLIT_WORDS), None):
            return SPLIT_WORDS[word]
    return None
