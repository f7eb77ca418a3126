"""Regions, one-hot labels, values to ignore and BIDS tables, each against the plain label map that it stands for."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from helpers import blob_case, blob_folder, failure, run, save, save_itk
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Case, Domain, Structure
from scanbridge.data.labels.files import StructureFiles, TabledFile, label_digest
from scanbridge.data.labels.labelling import Labelling, labelling_of
from scanbridge.data.labels.structures import choose_structures, table_of
from scanbridge.data.labels.table import read_label_table
from scanbridge.data.layouts import find_domains
from scanbridge.io.reading import read_image

IMAGE, LABEL = blob_case(np.random.default_rng(0))
TABLE = (Structure("a", (1,)), Structure("b", (4,)))


def name(folder, labels):
    (folder / "dataset.json").write_text(json.dumps({"labels": labels}))
    return read_label_table(folder)


def classes_in(folder):
    (domain,) = find_domains(folder)
    structures = choose_structures(domain, ["all"])
    return [s.name for s in structures], labelling_of(domain, structures, domain.cases).read(
        domain.cases[0].label
    ).volume


@pytest.mark.parametrize(
    ("regions", "expected"),
    [
        ({"kidney": [1, 2]}, {"kidney": (1, 2)}),
        (
            {"background": 0, "tumour": [1, 2, 3], "core": [2, 3], "enhancing": [3]},
            {"tumour without core": (1,), "core without enhancing": (2,), "enhancing": (3,)},
        ),
        (
            {"kidney": [1, 2, 3], "mass": [2, 3], "tumour": 2, "ignore": 4},
            {"kidney without mass": (1,), "tumour": (2,), "mass without tumour": (3,), "ignore": (4,)},
        ),
        ({"a": [1, 2], "b": [2, 3]}, {"a without b": (1,), "a within b": (2,), "b without a": (3,)}),
    ],
)
def test_regions_are_read_as_the_parts_that_they_are_made_of(tmp_path, regions, expected):
    assert {structure.name: structure.values for structure in name(tmp_path, regions)} == expected


@pytest.mark.parametrize("labels", [{"a": [1, 2], "b": [2, 1]}, {"a": [1, 2], "ignore": 2}, {"ignore": 0, "a": 1}])
def test_a_value_with_two_meanings_is_refused(tmp_path, labels):
    with pytest.raises(UserError, match=r"share a name or a value|0 is the background"):
        name(tmp_path, labels)


LAYERS = {
    "structures": [LABEL == 1, LABEL == 2],
    "background first": [LABEL == 0, LABEL == 1, LABEL == 2],
    "background last": [LABEL == 1, LABEL == 2, LABEL == 0],
    "one for each number": [LABEL == 0, LABEL == 1, LABEL == 9, LABEL == 9, LABEL == 2],
    "nested": [LABEL > 0, LABEL == 2],
}


@pytest.mark.parametrize("layers", LAYERS)
@pytest.mark.parametrize("storage", ["fourth axis", "fifth axis", "white floats", "vector", "list", "tiff"])
def test_a_one_hot_label_is_its_label_map(tmp_path, layers, storage):
    masks, image = np.stack(LAYERS[layers], axis=-1).astype(np.uint8), save(tmp_path / "image.nii", IMAGE)
    if storage == "vector":
        path = save_itk(tmp_path / "label.nrrd", masks, np.eye(4))
    elif storage == "list":
        volumes = [
            sitk.ReadImage(save_itk(tmp_path / "one.mha", mask, np.eye(4))) for mask in np.moveaxis(masks, -1, 0)
        ]
        sitk.WriteImage(sitk.JoinSeries(volumes), path := tmp_path / "label.mha")
    elif storage == "tiff":
        tifffile.imwrite(image := tmp_path / "image.tif", IMAGE.T, photometric="minisblack")
        tifffile.imwrite(path := tmp_path / "label.tif", masks.transpose(2, 3, 1, 0), imagej=True)
    else:
        stored = {"fourth axis": masks, "fifth axis": masks[..., None, :], "white floats": masks * np.float32(255)}
        path = save(tmp_path / "label.nii.gz", stored[storage])
    np.testing.assert_array_equal(Labelling(TABLE, TABLE).read(path, read_image(image)).volume, LABEL)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (np.stack([LABEL, LABEL], axis=-1), "not one mask for each structure"),
        (np.stack([LABEL == 1] * 3, axis=-1), "holds 3 masks of structures, and its table names 2"),
        (np.stack([LABEL == 1, LABEL == 2]), "Put the structures along the last axis"),
    ],
)
def test_another_fourth_axis_is_refused_with_its_cause(tmp_path, stored, cause):
    image = read_image(save(tmp_path / "image.nii", IMAGE))
    with pytest.raises(UserError, match=cause):
        Labelling(TABLE, TABLE).read(save(tmp_path / "label.nii", stored.astype(np.uint8)), image)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        ({"a": 1, "b": 2, "ignore": [254, 255]}, ["a", "b"]),
        ({"1": "a", "2": "b", "254": "Ignore", "255": "ignore"}, ["a", "b"]),
        ({"ignore": [254, 255]}, ["label 1", "label 2"]),
    ],
)
def test_a_value_to_ignore_is_no_structure(tmp_path, labels, names):
    stored, expected = LABEL.copy(), LABEL.astype(np.int16)
    stored[:7, :9], stored[0], expected[:7, :9], expected[0] = 255, 254, -1, -1
    save(blob_folder(tmp_path, cases=1) / "labels/case0.nii.gz", stored)
    name(tmp_path, labels)
    found, classes = classes_in(tmp_path)
    assert found == names
    np.testing.assert_array_equal(classes, expected, strict=True)


def test_void_pixels_are_refused_with_a_remedy_that_works(tmp_path, capsys):
    mask = np.where(LABEL[..., 5] == 2, 255, LABEL[..., 5]).astype(np.uint8)
    for kind, pixels in (("images", IMAGE[..., 5].astype(np.uint8)), ("labels", mask)):
        (tmp_path / kind).mkdir()
        Image.fromarray(pixels).save(tmp_path / kind / "eye.png")
    run("check", tmp_path)
    assert '{"labels": {"ignore": 255}}' in capsys.readouterr().err
    name(tmp_path, {"vessels": 1})
    assert '"ignore": 255' in failure(capsys, "check", tmp_path)
    name(tmp_path, {"vessels": 1, "ignore": 255})
    run("check", tmp_path)
    summary = capsys.readouterr().out.replace(str(tmp_path), "")
    assert "vessels, in 1 case, with an area of 50 pixels" in summary
    assert "Pixels       20 × 20" in summary
    assert not any(word in summary for word in (" mm", " ml", "RAS", "voxel"))
    np.testing.assert_array_equal(classes_in(tmp_path)[1][..., 0].T, np.where(mask == 255, -1, mask.astype(int)))


def test_each_bids_table_names_its_own_file(tmp_path):
    cases = []
    for number, (rows, stored) in enumerate(
        [("1\ta\n2\tb", LABEL), ("1.0\tb\n\t\n7.0\t a", np.choose(LABEL, [0, 7, 1]))]
    ):
        (table := tmp_path / f"{number}.tsv").write_text(f"index\tname\n{rows}\n")
        label = TabledFile(save(tmp_path / f"{number}.nii", stored.astype(np.uint8)), table)
        cases.append(Case(str(number), (tmp_path / "unread.nii",), label))
    domain = Domain("bids", tmp_path, "scans and masks", tuple(cases))
    labelling = labelling_of(domain, table_of(domain), cases)
    for case in cases:
        np.testing.assert_array_equal(labelling.read(case.label).volume, LABEL)
    before = label_digest(label)
    table.write_text("index\tname\n1\ta\n7\tb\n")
    assert label_digest(label) != before


def test_masks_of_one_name_are_united(tmp_path):
    left = np.indices(LABEL.shape)[1] < 9
    parts = {"a1": (LABEL == 1) & left, "a2": (LABEL == 1) & ~left, "b": LABEL == 2}
    first, second, other = (save(tmp_path / f"{key}.nii", mask.astype(np.uint8)) for key, mask in parts.items())
    label = StructureFiles.of({"a": [first, second], "b": other})
    np.testing.assert_array_equal(Labelling(TABLE, TABLE).read(label).volume, LABEL)
