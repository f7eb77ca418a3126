"""Seeded folders in every layout, with awkward names and clutter. Discovery reads no voxel, so files hold a name."""

import unicodedata

import numpy as np
import pytest

from scanbridge.data.layouts import find_domains

PIECES = ["a", "B", "1", "10", "2", " ", ".", "_", "-", "é", "ü", "$6*7", "@x", "%y", "a#b", "=1+1", ".v2", "_0001"]
SUFFIXES = [".nii", ".nii.gz", ".NII.GZ", ".nrrd", ".mha", ".MHD"]


@pytest.mark.parametrize("seed", range(40))
def test_every_image_finds_its_own_label_and_no_other(tmp_path, seed):
    random = np.random.default_rng(seed)
    names = {name.casefold(): name for name in ("c" + "".join(random.choice(PIECES, 3)) for _ in range(12))}.values()
    places = [{"train": ("images", "labels")}, {"train": ("imagesTr", "labelsTr"), "test": ("imagesTs", "labelsTs")}]
    layout, channel = places[seed % 2], "_0000" * (seed % 4 > 1)

    def write(folder, stem, suffixes, content):
        (tmp_path / folder).mkdir(exist_ok=True)
        file = unicodedata.normalize(random.choice(["NFC", "NFD"]), stem) + random.choice(suffixes)
        for name in (file, f"._{file}", ".DS_Store", "Thumbs.db", "notes.txt"):
            (tmp_path / folder / name).write_text(content, encoding="utf-8")

    expected = {}
    for name in names:
        part, labelled = random.choice(list(layout)), random.random() < 0.8
        write(layout[part][0], name + channel, SUFFIXES, name)
        if labelled:
            write(layout[part][1], name, [*SUFFIXES, ".seg.nrrd"], name)
        expected[name] = (part, name, name if labelled else None)
    write(layout["train"][1], "stray", SUFFIXES, "stray")

    def content(file):
        return file and file.read_text(encoding="utf-8")

    (domain,) = find_domains(tmp_path)
    assert {case.name: (case.part, content(case.image), content(case.label)) for case in domain.cases} == expected
    assert [content(label) for label in domain.stray_labels] == ["stray"]
