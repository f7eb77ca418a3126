import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import TINY, blob_case, blob_folder, failure, read, run, save, save_dicom, save_itk

from scanbridge.data.layouts import find_domains
from scanbridge.data.patient_names import grouping_of
from scanbridge.data.scoring import labelled_cases
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.data.study import Study
from scanbridge.io.formats import content_digest

PEOPLE = ["smith", "jones", "li", "garcia", "okafor", "meyer"]
STYLES = [
    "patient{n:03}_frame{scan:02}",
    "sub-{n:02}_ses-{scan}_T2w",
    "p{n:02}_visit{scan}",
    "chase_{n:02}{side}",
    "{n}_{scan}",
    "{side}_{n:03}",
    "Dataset017_{n:03}_{scan}",
    "T{scan}_{n:02}",
    "site{scan}_pat{n}",
    "ses-{scan}_{n}",
    "week{scan}_mouse{n:02}",
    "case{n:02}_p{scan}",
    "T{n:03}_frame{scan}",
    "T{n:03}_{scan}",
    "{person}_{side}",
    "{person}_202{scan}0101",
    "{person}_{scan}",
    "{person}_visit{scan}",
]


def kept_together(names, are_pictures=False):
    grouping = grouping_of(names, are_pictures)
    return grouping.patients | grouping.kin


def scans_of(style, n):
    return [style.format(n=n + 1, scan=scan, side=side, person=PEOPLE[n]) for scan, side in ((1, "L"), (2, "R"))]


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("count", [3, 6])
def test_a_patients_scans_are_grouped_by_their_names(style, count):
    groups = [scans_of(style, n) for n in range(count)]
    patients = kept_together([name for group in groups for name in group])
    assert [len({patients[name] for name in group}) for group in groups] == [1] * count
    assert len(set(patients.values())) == count


@pytest.mark.parametrize("style", ["ct_{:02}", "T1_{}", "slice{}", "LIDC-IDRI-{:04}", "2023_case{}", "1.2.840.{}"])
def test_plainly_numbered_scans_are_each_a_patient(style):
    names = [style.format(n) for n in range(1, 9)]
    assert kept_together(names) == dict(zip(names, names, strict=True))


@pytest.mark.parametrize("style", ["202{few}_{n:03}", "hospital{few}_scan{n}"])
def test_a_number_with_few_values_is_no_patient(style):
    names = [style.format(few=n // 10, n=n) for n in range(20)]
    assert len(set(kept_together([*names, "extra_99"]).values())) == 21


def visits(folder, patients=5):
    blob_folder(folder, cases=2 * patients, names=["a", "b"])
    for kind in ("images", "labels"):
        for n in range(2 * patients):
            (folder / kind / f"case{n}.nii.gz").rename(folder / kind / f"p{n // 2}_visit{n % 2}.nii.gz")
    return folder


@pytest.mark.parametrize("listed", [None, "p3_visit1"])
def test_no_patient_has_two_uses(tmp_path, listed):
    uses = Study(visits(tmp_path / "a"), test_cases=listed).splits()["a"]
    patients = [{case.name[:2] for case in cases} for cases in uses.values()]
    assert list(map(len, patients)) == [3, 1, 1]
    assert len(set.union(*patients)) == 5
    assert listed is None or patients[2] == {"p3"}


def series(folder, name, patient, seed=0):
    save_dicom(folder / name, blob_case(np.random.default_rng(seed), (8, 8, 4))[0], np.eye(4), PatientID=patient)


def test_dicom_ids_group_scans_unless_all_are_one(tmp_path):
    for number, patient in enumerate("xyx"):
        series(tmp_path / "named", f"scan{number}", patient)
        series(tmp_path / "anonymised", f"scan{number}", "Anonymous")
    named, anonymised = ([case.patient for case in d.cases] for d in find_domains(sorted(tmp_path.iterdir())[::-1]))
    assert named[0] == named[2] != named[1]
    assert len(set(anonymised)) == 3


def test_a_patient_who_is_tested_in_one_source_is_held_out_in_all(tmp_path):
    for name, patient in (("a/imagesTr/s1", "x"), ("a/imagesTs/s2", "y"), ("b/s3", "y"), ("b/s4", "z")):
        series(tmp_path, name, patient)
    first, second = Study([tmp_path / "a", tmp_path / "b"], labelled=False).sources
    assert [case.name for case in first.part("test") + second.part("test")] == ["s2", "s3"]


def test_scans_that_were_adapted_to_are_scored_unless_their_labels_were_seen(tmp_path):
    (domain,) = find_domains(blob_folder(tmp_path, cases=4))
    entries = [{"use": "train", "image": content_digest(case.image), "label": None} for case in domain.cases[:3]]
    stored = StoredSplits([*entries, entries[0] | {"label": "corrected"}])
    assert [case.name for case in labelled_cases(domain, "test", stored)] == ["case1", "case2", "case3"]


def test_a_folders_own_test_part_is_checked_for_patients(tmp_path, capsys):
    for seed, (name, patient) in enumerate([("imagesTr/a", "x"), ("imagesTr/b", "y"), ("imagesTs/c", "x")]):
        series(tmp_path / "dicom", name, patient, seed)
    assert "imagesTs/c: has the patient id of the training scan" in failure(capsys, "check", tmp_path / "dicom")
    for seed, name in enumerate(["imagesTr/p1_a", "imagesTr/p2_a", "imagesTs/p1_b"]):
        save(tmp_path / f"named/{name}.nii", blob_case(np.random.default_rng(seed))[0])
    run("check", tmp_path / "named")
    output = capsys.readouterr()
    assert "p1_b.nii: is named like a scan of the same patient" in output.err
    assert "Patients     2, by the names of the cases; for example, p1_a and p1_b are one patient" in output.out


def test_scans_that_are_added_later_are_checked_against_those_trained_on(tmp_path, capsys):
    data = visits(tmp_path / "a")
    for kind in ("images", "labels"):
        (data / kind).rename(data / f"{kind}Tr")
    command = ("train", "--source", data, "--out", tmp_path / "run", "--steps", 2, *TINY)
    run(*command)
    uses = {case["case"]: case["use"] for case in read(tmp_path / "run/splits.json")["cases"]}
    trained = next(name for name, use in uses.items() if use == "train")
    image, label = blob_case(np.random.default_rng(9))
    copy = nib.load(data / f"imagesTr/{trained}.nii.gz")
    save_itk(data / "imagesTs/p77_visit0.nrrd", copy.get_fdata(dtype=np.float32), copy.affine)
    for offset, name in enumerate([f"{trained[:2]}_visit5", "p88_visit0"]):
        save(data / f"imagesTs/{name}.nii.gz", image + offset)
    for name in ("p77_visit0", f"{trained[:2]}_visit5", "p88_visit0"):
        save(data / f"labelsTs/{name}.nii.gz", label)

    assert "p77_visit0.nrrd: is the same scan as" in failure(capsys, *command)
    run("evaluate", tmp_path / "run", data, "--out", tmp_path / "scores")
    assert capsys.readouterr().err.count("so it is no test case") == 2
    scored = {row["case"] for row in read(tmp_path / "scores/metrics.json")["cases"]}
    assert scored == {name for name, use in uses.items() if use == "test"} | {"p88_visit0"}


def test_a_target_is_trained_on_whole_with_and_without_labels(tmp_path):
    labelled = blob_folder(tmp_path / "with", cases=10)
    shutil.copytree(labelled / "images", tmp_path / "without")
    splits = Study(blob_folder(tmp_path / "a"), [labelled, tmp_path / "without"]).splits()
    assert [len(splits[name]["train"]) for name in ("with", "without")] == [10, 10]
