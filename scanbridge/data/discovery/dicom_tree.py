"""The series and the DICOM labels in a tree of folders, such as an archive's patient/study/series."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.data.discovery.contents import holds_mask
from scanbridge.data.discovery.path_words import ROLE_WORDS, says_mask, split_named, steps_to, words_in
from scanbridge.io.dicom.headers import frame_count, is_image, read_header
from scanbridge.io.dicom.labels import is_dicom_label
from scanbridge.io.dicom.series import FEWEST_IN_VOLUME, holds_volume, loose_series
from scanbridge.io.formats import DEEPEST_SERIES, dicom_files

ALL_READ = 8  # files of a folder. Of more, only those of an unusual size are opened to find labels.


class DicomTree:
    """Sorts the DICOM files below `root`, given by their folders.

    Attributes:
        scans: each scan's folder or file, with the path that it is named after.
        labels: SEG and RTSTRUCT files.
        masks: folders of slices that are named as masks.
    """

    def __init__(self, root: Path, files: Mapping[Path, Sequence[Path]]) -> None:
        self.root = root
        self.labels = [label for own in files.values() for label in _labels_among(own)]
        labels = set(self.labels)
        slices = {folder: [file for file in own if file not in labels] for folder, own in files.items()}
        self._slices = {folder: own for folder, own in slices.items() if own and folder != root}
        self.masks = [folder for folder in self._slices if says_mask(steps_to(folder, root))]
        # A case's own folder may well be called `reference`, and the word may be part of the data set's name.
        self.masks = [folder for folder in self.masks if folder.parent != root or holds_mask(folder) is not False]
        if len(self.masks) == len(self._slices):
            self.masks = []
        self._slices = {folder: self._slices[folder] for folder in sorted(self._slices.keys() - set(self.masks))}
        self._holding_labels = {above for label in self.labels + self.masks for above in label.parents}
        self.scans = dict(self._scans_below(root, list(self._slices)))
        self.scans |= {file: file for file in loose_series(root)}

    def _scans_below(self, folder: Path, series: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
        by_subfolder = defaultdict(list)
        for each in series:
            if each != folder:
                by_subfolder[folder / each.parts[len(folder.parts)]].append(each)
        for subfolder, own in by_subfolder.items():
            yield from self._scans_of(subfolder, own)

    def _scans_of(self, folder: Path, series: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
        """A folder with one volume in or below it is one case. Any other is searched further."""
        main = self._main_series(series)
        is_collection = set(words_in(folder.name)) <= ROLE_WORDS and bool(split_named([folder.name]))
        if is_collection and folder in series and len(loose := loose_series(folder)) > 1:
            yield from ((file, file) for file in loose)
        elif len(main) > 1 and len({series_uid(self._slices[each][0]) for each in main}) > 1:
            yield from [(folder, folder)] * (folder in main)
            yield from self._scans_below(folder, main)
        elif main and is_collection and folder not in main:
            yield from self._scans_below(folder, series)
        elif main:
            # What lies beside the series must not decide whether the scan can be read, nor change its hash.
            is_deep = len(main[0].parts) - len(folder.parts) > DEEPEST_SERIES
            has_more = folder in self._holding_labels or any(self._frames(each) is None for each in series)
            yield (main[0] if len(main) == 1 and (is_deep or has_more) else folder), folder

    def _main_series(self, series: Sequence[Path]) -> list[Path]:
        """Without the scouts, screenshots, doses and reports that accompany a volume."""
        frames = {folder: self._frames(folder) for folder in series}
        large = [folder for folder in series if (frames[folder] or 0) >= FEWEST_IN_VOLUME]
        volumes = list(filter(holds_volume, large)) if len(large) > 1 else large
        return volumes or large or [f for f in series if frames[f]] or [f for f in series if frames[f] is None]

    def _frames(self, folder: Path) -> int | None:
        """Roughly how many images it holds, or None if its few files are damaged."""
        files = self._slices[folder]
        if len(files) >= FEWEST_IN_VOLUME:
            return len(files)
        with suppress(UserError):
            return sum(frame_count(header) for header in map(read_header, files) if is_image(header))
        return None


def _labels_among(files: Sequence[Path]) -> list[Path]:
    """The slices of a series have nearly one size, which spares reading each one's header."""
    if len(files) > ALL_READ:
        sizes = {file: file.stat().st_size for file in files}
        usual = sorted(files, key=sizes.__getitem__)[len(files) // 2]
        if not is_dicom_label(usual):
            files = [file for file in files if abs(sizes[file] - sizes[usual]) > sizes[usual] / 100]
    return list(filter(is_dicom_label, files))


def series_uid(file: Path) -> str | None:
    with suppress(UserError):
        return str(read_header(file).get("SeriesInstanceUID") or "") or None
    return None


def series_uids(scan: Path) -> set[str]:
    """Of the series in a scan's folder, or of its file. A few slices stand for all."""
    files = list(dicom_files(scan)) if scan.is_dir() else [scan]
    return set(filter(None, map(series_uid, files[:: max(1, len(files) // 4)])))
