import numpy as np
import pytest
from helpers import blob_case, save, save_itk

from scanbridge.common.errors import UserError, unwrapped
from scanbridge.data.items import labelled_item
from scanbridge.data.labels.labelling import labelling_of
from scanbridge.data.labels.structures import choose_structures
from scanbridge.data.layouts import find_domains
from scanbridge.transforms import LoadScand

IMAGE, LABEL = blob_case(np.random.default_rng(0))
AFFINE = np.diag([1.0, 2, 3, 1])


def segments(*entries):
    keys = ("Name", "LabelValue", "Layer")
    return {
        f"Segment{n}_{key}": value for n, entry in enumerate(entries) for key, value in zip(keys, entry, strict=True)
    }


def channels(folder):
    (domain,) = find_domains(folder)
    for case in domain.cases:
        labelling = labelling_of(domain, choose_structures(domain, ["liver", "left kidney"]), [])
        with unwrapped():
            yield LoadScand(with_label=True)(labelled_item(case, None, labelling))["label"].numpy()[0]


def add_case(folder, name, label, fields, affine=AFFINE):
    save(folder / f"images/{name}.nii.gz", IMAGE, affine=AFFINE)
    save_itk(folder / f"labels/{name}.seg.nrrd", label.astype(np.uint8), affine, **fields)


@pytest.mark.parametrize("table", [None, '{"labels": {"Liver": 6, "left_kidney": 3}}'])
def test_segments_count_by_name_however_each_file_numbers_crops_and_layers_them(tmp_path, table):
    usual = segments(("liver", 1, 0), ("left kidney", 2, 0))
    add_case(tmp_path, "a", LABEL, usual)
    add_case(tmp_path, "b", np.array([0, 2, 1])[LABEL], segments(("Left Kidney", 1, 0), ("Liver", 2, 0)))
    add_case(tmp_path, "c", LABEL[5:15, 5:15, 3:9], usual, AFFINE + np.outer([5, 10, 9, 0], [0, 0, 0, 1]))
    add_case(tmp_path, "d", np.stack([LABEL == 2, LABEL == 1], -1), segments(("liver", 1, 1), ("left kidney", 1, 0)))
    if table:
        (tmp_path / "dataset.json").write_text(table)
    np.testing.assert_array_equal(list(channels(tmp_path)), [LABEL] * 4)


def test_of_overlapping_segments_the_smaller_wins(tmp_path):
    add_case(tmp_path, "a", np.stack([LABEL > 0, LABEL == 2], -1), segments(("liver", 1, 0), ("left kidney", 1, 1)))
    np.testing.assert_array_equal(list(channels(tmp_path)), [LABEL])


def test_a_segment_that_the_table_lacks_is_named(tmp_path):
    add_case(tmp_path, "a", LABEL, segments(("liver", 1, 0), ("spleen", 2, 0)))
    (tmp_path / "dataset.json").write_text('{"labels": {"liver": 1, "left kidney": 2}}')
    with pytest.raises(UserError, match=r"undeclared.*'spleen'"):
        list(channels(tmp_path))


def test_one_files_numbering_is_not_taken_for_its_unnamed_neighbours(tmp_path):
    add_case(tmp_path, "a", LABEL, segments(("left kidney", 1, 0), ("liver", 2, 0)))
    for kind, values in (("images", IMAGE), ("labels", LABEL)):
        save(tmp_path / kind / "b.nii", values, affine=AFFINE)
    with pytest.raises(UserError, match="does not name its values"):
        list(channels(tmp_path))
