import numpy as np
import pytest
from helpers import blob_folder, failure, read, run, save_itk, voxels

from scanbridge.data.dataset import structure_key
from scanbridge.data.labels.labelling import labelling_of
from scanbridge.data.labels.structures import choose_structures
from scanbridge.data.study import Study


def test_a_side_may_stand_anywhere_in_a_name():
    rights = ["right kidney", "kidney_right", "Kidney_R", "RightKidney", "KidneyRight", "Rt kidney", "kidney (right)"]
    assert len(set(map(structure_key, rights))) == 1
    assert len(set(map(structure_key, ["right kidney", "left kidney", "kidney", "L", "left", "L1"]))) == 6


def test_renamed_structures_match(tmp_path, capsys):
    first, second = blob_folder(tmp_path / "a", names=["x", "y"]), blob_folder(tmp_path / "b", seed=1, names=["x", "z"])
    assert "--rename OLD=NEW" in failure(capsys, "check", first, second)
    assert "no structure called 'zz'" in failure(capsys, "check", first, second, "--rename", "zz=y")
    run("check", first, second, "--rename", "z=y")

    (first / "dataset.json").rename(first / "labels/dataset.json")
    run("evaluate", "--predictions", first / "labels", second, "--rename", "z=y", "--out", tmp_path / "scores")
    scored = read(tmp_path / "scores/metrics.json")["summary"]["b"]["all"]["structures"]
    assert {name: figures["dice"]["mean"] for name, figures in scored.items()} == {"x": 100, "y": 100}


@pytest.mark.parametrize("named_in", ["table", "files"])
@pytest.mark.parametrize(("rename", "classes"), [({"x": "y", "y": "x"}, [0, 2, 1]), (["y=x"], [0, 1, 1])])
def test_names_can_be_swapped_and_merged(tmp_path, named_in, rename, classes):
    folder = blob_folder(tmp_path, cases=1, names=["x", "y"] * (named_in == "table"))
    values = voxels(folder / "labels/case0.nii.gz")
    if named_in == "files":
        (folder / "labels/case0.nii.gz").unlink()
        fields = {"Segment0_Name": "x", "Segment0_LabelValue": 1, "Segment1_Name": "y", "Segment1_LabelValue": 2}
        save_itk(folder / "labels/case0.seg.nrrd", values, np.eye(4), **fields)
    (domain,) = Study(folder, rename=rename).domains
    structures = sorted(choose_structures(domain, None), key=lambda structure: structure.name)
    label = labelling_of(domain, structures, domain.cases).read(domain.cases[0].label)
    np.testing.assert_array_equal(label.voxels[0], np.array(classes)[values])
