import json
from pathlib import Path

import numpy as np
import pytest
from helpers import find_inputs

from scanbridge.common.errors import UserError
from scanbridge.data.labels.labelling import labelling_of
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.structures import choose_structures
from scanbridge.data.labels.table import read_label_table
from scanbridge.data.layouts import find_domains
from scanbridge.data.splits import with_test_part
from scanbridge.data.study import Study
from scanbridge.io.scan import Scan


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def table(folder, labels, encoding="utf-8"):
    touch(folder, "images/a.nii", "labels/a.nii")
    (folder / "dataset.json").write_text(json.dumps({"labels": labels}), encoding=encoding)
    return find_domains(folder)[0]


def test_images_pair_with_labels_by_name(tmp_path):
    touch(tmp_path, "images/a.nii", "images/b.1.NII.GZ", "images/._a.nii", "labels/b.1.nrrd", "labels/c.nii")
    (domain,) = find_domains(f"my scans={tmp_path}")
    assert domain.name == "my scans"
    assert [(case.name, case.label and case.label.name) for case in domain.cases] == [("a", None), ("b.1", "b.1.nrrd")]
    assert [label.name for label in domain.stray_labels] == ["c.nii"]


def test_nnunet_channel_numbers_are_dropped(tmp_path):
    touch(tmp_path, "imagesTr/a_0000.nii.gz", "labelsTr/a.nii.gz", "imagesTs/b_0000.nii.gz")
    cases = find_domains(tmp_path)[0].cases
    assert [(case.name, case.part, bool(case.label)) for case in cases] == [("a", "train", True), ("b", "test", False)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("labels", [{"0": "background", "6": "liver"}, {"background": 0, "liver": 6}])
def test_label_tables(tmp_path, labels, encoding):
    assert [(s.name, s.values) for s in table(tmp_path, labels, encoding).structures] == [("liver", (6,))]


def test_a_label_without_a_whole_value_is_refused(tmp_path):
    (tmp_path / "dataset.json").write_text('{"labels": {"whole": [1, 2.5]}}')
    with pytest.raises(UserError, match="'whole'"):
        read_label_table(tmp_path)


def classes(values, table, structures):
    label = LabelMap.of(Scan.of_volume(np.reshape(values, (-1, 1, 1)), np.eye(4)), Path("x"), table)
    return label.as_classes(structures).volume.ravel().tolist()


def test_mmwhs(heart):
    ct, mr = find_domains(heart)
    assert (ct.name, mr.name, find_domains(heart / "mr_train")[0].name) == ("ct", "mr", "mr")
    assert [case.name for case in with_test_part(ct, (), True).part("test")] == ["ct_train_1003"]
    assert [s.values[0] for s in choose_structures(mr, None)] == [205, 420, 500, 820]
    assert len(choose_structures(mr, ["all"])) == 7
    assert [s.name for s in choose_structures(mr, ["Left_Atrium", 850])] == ["left atrium", "pulmonary artery"]
    assert classes([0, 205, 420, 421, 600, 820], mr.structures, choose_structures(mr, None)) == [0, 1, 2, 2, 0, 4]
    with pytest.raises(UserError, match=r"undeclared label values \[9\]"):
        classes([0, 9], mr.structures, mr.structures)
    assert len(find_inputs(heart / "ct_train")) == 6  # and none of the labels


def test_structures_match_by_name_not_number(tmp_path):
    first = table(tmp_path / "a", {"1": "liver", "2": "left kidney"})
    second = table(tmp_path / "b", {"1": "spleen", "3": "Left-Kidney", "6": "Liver"})
    assert classes([0, 1, 3, 6], second.structures, first.structures) == [0, 0, 2, 1]
    assert labelling_of(first, second.structures, [], ()).unlabelled == (1,)
    with pytest.raises(UserError, match="no structure called 'spleen'"):
        labelling_of(first, second.structures[:1], [])


@pytest.mark.parametrize("test_part", [(), ("imagesTs/t.nii", "labelsTs/t.nii")])
def test_a_targets_split_ignores_its_labels(tmp_path, test_part):
    files = [f"{kind}Tr/c{n}.nii" for n in range(10) for kind in ("images", "labels")] + list(test_part)
    touch(tmp_path / "with", *files)
    touch(tmp_path / "without", *(file for file in files if "labels" not in file))
    for target in Study(None, [tmp_path / "with", tmp_path / "without"]).targets:
        assert [case.name for case in target.part("train")] == [f"c{n}" for n in range(10)]


def test_two_files_of_one_case_are_refused(tmp_path):
    with pytest.raises(UserError, match="both the case"):
        find_inputs(touch(tmp_path, "a.nii", "a.nrrd"))


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(UserError, match="holds no scans"):
        find_domains(tmp_path)


def test_a_patients_pictures_stay_on_one_side(tmp_path):
    touch(tmp_path, *(f"DME-{patient}-{number}.jpeg" for patient in range(30) for number in range(1 + patient % 3)))
    divided = with_test_part(find_domains(tmp_path)[0], (), False)
    train, test = ({case.name.split("-")[1] for case in divided.part(part)} for part in ("train", "test"))
    assert not train & test
    assert 12 <= len(divided.part("test")) <= 14
