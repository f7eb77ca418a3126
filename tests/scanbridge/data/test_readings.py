"""A folder's reading must explain every word that varies in its paths. What it cannot explain is asked."""

import json

import numpy as np
import pytest
from helpers import blob_case, failure, find_inputs, run, save
from scipy.ndimage import gaussian_filter

from scanbridge.common.errors import UserError
from scanbridge.data.labels.files import files_in
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.renaming import with_renames
from scanbridge.data.labels.structures import table_of
from scanbridge.data.layouts import find_domains
from scanbridge.data.patient_names import grouping_of
from scanbridge.data.study import Study
from scanbridge.inference.items import items_to_segment

SHAPE = (8, 8, 4)


def scans(folder, pattern, numbers):
    for number in numbers:
        save(folder / f"{pattern.format(number)}.nii.gz", blob_case(np.random.default_rng(number), SHAPE)[0])
    return folder


def masks(folder, pattern, numbers, rows=(1,), value=1):
    """Each row has 32 voxels."""
    mask = np.zeros(SHAPE, np.uint8)
    mask[list(rows)] = value
    for number in numbers:
        save(folder / f"{pattern.format(number)}.nii.gz", mask)
    return folder


def declare(folder, *names):
    (folder / "dataset.json").write_text(json.dumps({"labels": dict(enumerate(names, start=1))}))


def sizes(data, *renames):
    """The voxels of each structure, for each case."""
    (domain,) = with_renames(find_domains(data), renames)
    assert not domain.doubts
    table = table_of(domain)
    volumes = [LabelMap.read(case.label, table).as_classes(table).volume for case in domain.cases]
    return {s.name: [int(np.sum(volume == n)) for volume in volumes] for n, s in enumerate(table, start=1)}


PLACES = [("images/p{}", "NAME/p{}"), ("p{}", "p{}_NAME"), ("{}/ct", "{}/NAME"), ("{}/ct", "{0}/NAME_{0}")]


@pytest.mark.parametrize(("scan", "mask"), PLACES)
@pytest.mark.parametrize(("spleens", "declared"), [((2, 3), False), ((2, 3), True), ((3,), True)])
def test_a_lone_file_keeps_its_structure(tmp_path, scan, mask, spleens, declared):
    masks(scans(tmp_path, scan, (1, 2, 3)), mask.replace("NAME", "liver"), (1, 2), rows=(1, 2))
    masks(tmp_path, mask.replace("NAME", "spleen"), spleens, rows=(5,))
    if declared:
        declare(tmp_path, "liver", "spleen")
    assert sizes(tmp_path) == {"liver": [64, 64, 0], "spleen": [0, 32 * (2 in spleens), 32]}


@pytest.mark.parametrize(("scan", "mask"), PLACES)
def test_masks_of_the_second_declared_structure_are_not_the_first(tmp_path, scan, mask):
    declare(masks(scans(tmp_path, scan, (1, 2)), mask.replace("NAME", "spleen"), (1, 2)), "liver", "spleen")
    assert sizes(tmp_path) == {"liver": [0, 0], "spleen": [32, 32]}


@pytest.mark.parametrize("mask", ["p{}_seg_NAME", "NAME/p{}", "p{}_liver_NAME"])
def test_raters_who_share_the_cases_are_no_structures(tmp_path, capsys, mask):
    data = scans(tmp_path / "data", "p{}", range(4))
    masks(masks(data, mask.replace("NAME", "anna"), (0, 2)), mask.replace("NAME", "ben"), (1, 3))
    assert "masks of two structures, or of one" in failure(capsys, "check", data, "--list", tmp_path / "cases.csv")
    run("check", tmp_path / "cases.csv")
    assert "no name, in 4 cases" in capsys.readouterr().out
    assert sizes(data, "*anna=liver", "*ben=liver") == {"liver": [32] * 4}


@pytest.mark.parametrize("place", ["p{}/p{}_seg", "{}/{}_seg", "{}/{}_liver", "p{}/seg_{}"])
def test_a_mask_whose_name_and_folder_disagree_is_no_label(tmp_path, place):
    scans(tmp_path, place.split("/")[0] + "/ct", range(1, 7))
    for number in range(1, 7):
        masks(tmp_path, place.format({2: 3, 3: 2}.get(number, number), number), [0])
    (domain,) = find_domains(tmp_path)
    assert domain.doubts
    assert [case.label for case in domain.cases[1:3]] == [None, None]


def test_a_masks_path_may_give_the_parts_of_a_name_in_another_order(tmp_path):
    for week in range(3):
        masks(scans(tmp_path, f"week{week}/mouse{{}}", range(3)), f"labels/mouse{{}}_week{week}", range(3))
    found = {case.name: files_in(case.label)[0].name for case in find_domains(tmp_path)[0].cases}
    assert found == {f"week{w}_mouse{m}": f"mouse{m}_week{w}.nii.gz" for w in range(3) for m in range(3)}


@pytest.mark.parametrize("declared", [(), ("liver", "lesion")])
def test_lesions_are_united_on_request(tmp_path, declared):
    masks(scans(tmp_path, "p{}", (1, 2)), "p{}_liver", (1, 2), rows=(6, 7))
    masks(masks(tmp_path, "p{}_lesion_1", (1, 2)), "p{}_lesion_2", (1,), rows=(3,))
    declare(tmp_path, *declared)
    with pytest.raises(UserError, match="--rename"):
        _ = Study(tmp_path).sources
    assert sizes(tmp_path, "lesion*=lesion") == {"liver": [64, 64], "lesion": [64, 32]}
    assert Study(tmp_path, rename=["lesion*=lesion"]).domains


@pytest.mark.parametrize("names", [("rater1", "rater2"), ("anna", "ben"), ("mask", "mask_1")])
def test_raters_are_united_on_request(tmp_path, names):
    masks(scans(tmp_path, "p{}", (1, 2)), "p{}_" + names[0], (1, 2), rows=(1, 2, 3, 4, 5))
    masks(tmp_path, "p{}_" + names[1], (1,), rows=(2, 3, 4, 5, 6))
    assert sizes(tmp_path, "*=liver") == {"liver": [192, 160]}


@pytest.mark.parametrize("cells", ["a_1.nii.gz,a_2.nii.gz", "a_*.nii.gz,"])
def test_a_list_unites_masks_and_is_written_back(tmp_path, cells):
    masks(masks(scans(tmp_path, "a", [0]), "a_1", [0]), "a_2", [0], rows=(4,))
    (tmp_path / "cases.csv").write_text(f"image,label lesion,label lesion\na.nii.gz,{cells}\n")
    run("check", tmp_path / "cases.csv", "--list", tmp_path / "again.csv")
    assert sizes(tmp_path / "cases.csv") == sizes(tmp_path / "again.csv") == {"lesion": [64]}


def test_each_bids_mask_is_read_by_its_own_table(tmp_path):
    masks(scans(tmp_path, "sub-{0}/anat/sub-{0}_ct", (1, 2, 3)), "x/sub-{0}/anat/sub-{0}_desc-a_dseg", (1, 2, 3))
    tables = {"dseg": "liver", "sub-1/anat/sub-1_desc-a_dseg": "spleen", "sub-2/sub-2_dseg": "aorta"}
    for place, name in (tables | {"sub-3/anat/sub-3_desc-b_dseg": "heart"}).items():
        (tmp_path / f"x/{place}.tsv").write_text(f"index\tname\n1\t{name}\n")
    assert sizes(tmp_path) == {"spleen": [32, 0, 0], "aorta": [0, 32, 0], "liver": [0, 0, 32]}


def test_a_faulty_table_stops_only_what_needs_labels(tmp_path):
    (scans(tmp_path, "images/p{}", [1]) / "dataset.json").write_text('{"labels": ["liver"]}')
    assert len(find_inputs(tmp_path)) == 1
    with pytest.raises(UserError, match="must pair values with names"):
        _ = Study(tmp_path).sources


@pytest.mark.parametrize(("offset", "count"), [(-1000, 4), (1000, 2)])
def test_t1_and_t2_are_visits_in_ct_and_sequences_in_mr(tmp_path, offset, count):
    image = np.random.default_rng(0).normal(40, 30, (16, 16, 8))
    image[:4] += offset
    for name in ("p1/t1", "p1/t2", "p2/t1", "p2/t2"):
        save(tmp_path / name / "image.nii.gz", image + 200 * (offset > 0))
    assert len(find_inputs(tmp_path)) == count
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "any"}}')
    assert len(find_inputs(tmp_path)) == 4


@pytest.mark.parametrize(("cases", "files"), [((1, 2), [2, 2]), ((1,), [1, 1])])
def test_labels_never_decide_the_channels(tmp_path, cases, files):
    scans(scans(tmp_path, "images/c{}_0000", cases), "images/c{}_0001", cases)
    bare = [case.images for case in find_inputs(tmp_path)]
    assert list(map(len, bare)) == files
    assert [case.images for case in find_inputs(masks(tmp_path, "labels/c{}", cases))] == bare


@pytest.mark.parametrize(("scan", "other"), [("p1", "p1_liver"), ("p1/ct", "p1/liver"), ("a/p1", "a/liver/p1")])
def test_a_blurred_mask_is_no_scan_and_a_stripped_scan_is_one(tmp_path, scan, other):
    ball, noise = np.zeros((32, 32, 32), np.float32), np.random.default_rng(0).uniform(50, 99, (32, 32, 32))
    ball[6:26, 6:26, 6:26] = 1
    for kind, voxels in (("soft", 255 * gaussian_filter(ball, 0.8)), ("stripped", ball * noise)):
        save(tmp_path / kind / f"{scan}.nii.gz", noise)
        save(tmp_path / kind / f"{other}.nii.gz", voxels)
    assert [len(find_inputs(tmp_path / kind)) for kind in ("soft", "stripped")] == [1, 2]


@pytest.mark.parametrize(
    ("style", "patients", "visits"),
    [
        ("202{v}0{p}1{p}_47{p}1", 6, 2),
        ("202{v}-03-01_47{p}1", 4, 5),
        ("week{v}_mouse{p}", 3, 9),
        ("month{v}_{p}", 4, 6),
        ("TCGA-A7-A13{letter}_{v}", 5, 2),
    ],
)
def test_visits_are_not_taken_for_patients(style, patients, visits):
    names = [[style.format(p=p + 1, v=v, letter="ABCDEF"[p]) for v in range(visits)] for p in range(patients)]
    found = grouping_of([name for own in names for name in own]).patients
    assert [len({found[name] for name in own}) for own in names] == [1] * patients
    assert len(set(found.values())) == patients


def test_a_hospitals_patients_are_counted_apart_and_split_together(tmp_path):
    for site in ("ulm", "bonn", "kiel", "jena", "graz"):
        scans(tmp_path, f"images/{site}_{{:02}}", (1, 2))
    study = Study(tmp_path, labelled=False)
    assert len({case.patient for case in study.sources[0].cases}) == 10
    (uses,) = study.splits().values()
    assert [len({case.name[:3] for case in cases}) for cases in uses.values()] == [3, 1, 1]


def test_two_groupings_that_no_split_satisfies_are_asked(tmp_path):
    for first in (1, 2, 3):
        scans(tmp_path / "data", f"images/{first}_{{}}", range(5))
    with pytest.raises(UserError, match="the patient could be 1 or 0"):
        _ = Study(tmp_path / "data", labelled=False).sources
    assert len(Study(None, tmp_path / "data").targets[0].cases) == 15
    rows = [f"data/images/{first}_{second}.nii.gz,{second}\n" for first in (1, 2, 3) for second in range(5)]
    (tmp_path / "cases.csv").write_text("image,patient\n" + "".join(rows))
    assert len(Study(tmp_path / "cases.csv", labelled=False).sources[0].part("test")) == 3


@pytest.mark.parametrize("patients", [(1002, 1006), (1002, 1004, 1006)])
def test_slices_of_one_number_are_not_one_patient(patients):
    grouping = grouping_of([f"chd_{p}_{z:03}" for p in patients for z in (69, p % 9, p % 9 + 20)], are_pictures=True)
    assert (set(grouping.patients.values()), grouping.kin) == ({f"chd_{p}" for p in patients}, {})


@pytest.mark.parametrize(
    ("folder", "count"),
    [("heart/cine", 23), ("heart_slices/ct", 7), ("heart_slices/mr", 23), ("nuclei/monuseg", 39), ("glioma/t1", 35)],
)
def test_the_patients_of_real_folders(real_data, folder, count):
    assert len({case.patient for case in find_domains(real_data / folder)[0].cases}) == count


@pytest.mark.parametrize("mask", ["p{}_kidney", "kidney/p{}"])
def test_masks_of_an_undeclared_structure_are_not_the_first_declared(tmp_path, capsys, mask):
    declare(masks(scans(tmp_path, "scans/p{}", (1, 2)), mask, (1, 2)), "liver", "renal cortex")
    assert "is a mask of 'kidney', which dataset.json does not declare" in failure(capsys, "check", tmp_path)
    assert sizes(tmp_path, "kidney=renal cortex") == {"liver": [0, 0], "renal cortex": [32, 32]}


@pytest.mark.parametrize(
    "names", [("liver_rater1", "spleen_rater2"), ("liver_final", "spleen_final"), ("rib1_final", "rib2_final")]
)
def test_a_remark_does_not_hide_that_lone_masks_show_different_things(tmp_path, names):
    masks(masks(scans(tmp_path, "p{}", (7, 8)), "p{}_" + names[0], [7]), "p{}_" + names[1], [8])
    assert find_domains(tmp_path)[0].doubts
    assert sizes(tmp_path, f"{names[0]}=a", f"{names[1]}=b") == {"a": [32, 0], "b": [0, 32]}


@pytest.mark.parametrize("names", [("spleen_rater1", "spleen_rater2"), ("spleen_corrected", "spleen")])
def test_lone_masks_with_remarks_keep_their_structure(tmp_path, names):
    masks(masks(scans(tmp_path, "p{}", (1, 2)), "p{}_" + names[0], [1]), "p{}_" + names[1], [2])
    declare(tmp_path, "liver", "spleen")
    assert sizes(tmp_path) == {"liver": [0, 0], "spleen": [32, 32]}


def test_rare_structures_need_not_meet_unless_their_names_share_a_word(tmp_path):
    for folder, first, second in (("rare", "cyst", "tumour"), ("raters", "cyst_anna", "cyst_ben")):
        data = masks(scans(tmp_path / folder, "p{}/ct", (1, 2)), "p{}/liver", (1, 2))
        masks(masks(data, "p{}/" + first, [1], rows=(3,)), "p{}/" + second, [2], rows=(5,))
    assert sizes(tmp_path / "rare") == {"liver": [32, 32], "cyst": [32, 0], "tumour": [0, 32]}
    assert find_domains(tmp_path / "raters")[0].doubts


def test_a_date_in_the_folder_of_all_masks_names_no_case(tmp_path):
    masks(scans(tmp_path, "data/PANCREAS_{:04}", range(1, 6)), "pancreas_labels-02-05-2017/label{:04}", range(1, 6))
    (domain,) = find_domains(tmp_path)
    assert [files_in(case.label)[0].name for case in domain.cases] == [f"label{n:04}.nii.gz" for n in range(1, 6)]


@pytest.mark.parametrize("text", ['{"labels": {1: ', "[]", ""])
def test_a_table_that_is_no_json_stops_only_what_needs_labels(tmp_path, text):
    (scans(tmp_path, "images/p{}", [1]) / "dataset.json").write_text(text)
    assert [len(find_inputs(path)) for path in (tmp_path, tmp_path / "images/p1.nii.gz")] == [1, 1]
    with pytest.raises(UserError, match="JSON"):
        _ = Study(tmp_path).sources


def test_mr_folders_t1_and_t2_are_joined_with_both_readings_named(tmp_path, capsys):
    for name, declared in (("unsaid", None), ("sequences", ["t1", "t2"]), ("visits", ["MR"])):
        data = scans(scans(tmp_path / name, "p{}/t1/image", (1, 2)), "p{}/t2/image", (3, 4))
        for number in (1, 2):
            (data / f"p{number + 2}/t2").rename(data / f"p{number}/t2")
        if declared:
            (data / "dataset.json").write_text(json.dumps({"channel_names": declared}))
        run("check", data)
        assert ("could be two visits" in capsys.readouterr().err) == (not declared)
        assert len(find_inputs(data)) == (4 if name == "visits" else 2)


@pytest.mark.parametrize("blank", ["n/a", "NA", "-"])
def test_a_cell_that_says_nothing_is_no_patient_and_no_split(tmp_path, blank):
    rows = f"s1.nii.gz,{blank},test\ns2.nii.gz,{blank},{blank}\n"
    (scans(tmp_path, "s{}", (1, 2)) / "cases.csv").write_text("image,patient,split\n" + rows)
    (domain,) = find_domains(tmp_path / "cases.csv")
    assert [(case.patient, case.part) for case in domain.cases] == [("s1", "test"), ("s2", "train")]


PEOPLE = ["smith", "jones", "li", "garcia", "okafor", "meyer", "rossi", "sato"]


@pytest.mark.parametrize(
    ("style", "patients", "visits", "asks"),
    [
        ("{person}_{v}", 5, 10, True),
        ("{person}_{v}", 4, 4, True),
        ("{phase}_{person}", 6, 3, True),
        ("wk{v}_pig{p}", 4, 5, True),
        ("{person}_{v}", 6, 3, False),
        ("{phase}_47{p}", 6, 3, False),
        ("{running}_{person}", 8, 2, False),
        ("case{running}_patient{p}", 4, 2, False),
        ("sub-{person}_acq-{v}_T1w", 4, 6, False),
        ("site{v}_{p}", 5, 3, False),
        ("{phase}_{p}", 60, 3, False),
    ],
)
def test_no_patient_is_divided_unless_the_user_is_asked(style, patients, visits, asks):
    def name(p, v):
        phase = ["pre", "post", "late"][v % 3]
        return style.format(p=p + 1, v=v + 1, person=PEOPLE[p % 8], phase=phase, running=p * visits + v)

    names = [[name(p, v) for v in range(visits)] for p in range(patients)]
    grouping = grouping_of([name for own in names for name in own])
    groups = [{(grouping.patients | grouping.kin)[name] for name in own} for own in names]
    assert bool(grouping.rivals) == asks
    assert asks or (list(map(len, groups)) == [1] * patients and len(set.union(*groups)) == patients)


def test_names_that_recur_in_the_test_part_get_one_warning(tmp_path, capsys):
    scans(scans(tmp_path, "imagesTr/eye_{}_g", (1, 2, 3)), "imagesTs/eye_{}_h", (4, 5))
    for number in (1, 2):
        (tmp_path / f"imagesTs/eye_{number + 3}_h.nii.gz").rename(tmp_path / f"imagesTs/eye_{number}_h.nii.gz")
    run("check", tmp_path)
    (warning,) = (line for line in capsys.readouterr().err.splitlines() if "same patient" in line)
    assert "eye_1_h" in warning
    assert "eye_2_h" in warning


def test_masks_of_1_and_masks_of_255_are_not_called_void(tmp_path, capsys):
    masks(masks(scans(tmp_path, "p{}", (1, 2)), "p{}_seg", [1]), "p{}_seg", [2], value=255)
    run("check", tmp_path)
    assert "some masks hold 1 and others 255" in capsys.readouterr().err
    declare(tmp_path, "lesion")
    assert sizes(tmp_path) == {"lesion": [32, 32]}


def test_a_structure_that_is_called_void_is_named(tmp_path, capsys):
    declare(masks(scans(tmp_path, "p{}", [1]), "p{}_seg", [1]), "bone", "Void")
    run("check", tmp_path)
    assert "'Void' counts as a structure" in capsys.readouterr().err


def test_two_inputs_of_one_name_are_not_segmented(tmp_path):
    scans(scans(tmp_path, "a/p{}", (1, 2)), "b/p{}", (2, 3))
    with pytest.raises(UserError, match="both the case 'p2'"):
        items_to_segment([tmp_path / "a", tmp_path / "b"])


@pytest.mark.parametrize("mask", ["p{n}/RATER/NAME", "RATER/p{n}_NAME", "NAME/p{n}_RATER", "p{n}/NAME_final"])
def test_declared_structures_are_known_whoever_drew_them(tmp_path, mask):
    declare(scans(tmp_path, "scans/p{}", (1, 2)), "liver", "spleen")
    for number, rater in ((1, "anna"), (2, "ben")):
        for name, rows in (("liver", (1, 2)), ("spleen", (5,))):
            masks(tmp_path, mask.format(n=number).replace("RATER", rater).replace("NAME", name), [0], rows)
    assert sizes(tmp_path) == {"liver": [64, 64], "spleen": [32, 32]}
