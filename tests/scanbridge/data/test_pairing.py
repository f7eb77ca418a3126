"""The general rule: public data sets' layouts, seeded layouts of no data set, and what must be refused."""

import functools
import gzip
import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
from helpers import blob_case, failure, find_inputs, run, save, save_dicom
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.data.discovery.contents import holds_mask
from scanbridge.data.labels.files import files_in, label_digest
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.structures import table_of
from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study
from scanbridge.io.channels import ChannelChoice
from scanbridge.io.formats import content_digest
from scanbridge.io.outputs import LEDGER

SHAPE = (8, 8, 4)
IMAGE, LABEL = blob_case(np.random.default_rng(0), SHAPE)


@functools.cache
def nifti(kind):
    array = {"scan": IMAGE, "mask": LABEL, "binary": LABEL // 2, "series": np.stack([IMAGE] * 2, -1)}[kind]
    return gzip.compress(nib.Nifti1Image(array, np.eye(4)).to_bytes())


def put(folder, kind, *names):
    """Pictures by their suffix, and else NIfTI."""
    for name in names:
        path = file(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.name.endswith(".gz"):
            path.write_bytes(nifti(kind))
        else:
            pixels = IMAGE[..., 1] if kind == "scan" else 255 * (LABEL[..., 1] > 0)
            Image.fromarray(pixels.astype(np.uint8)).save(path, quality=90)
    return folder


def file(folder, name):
    return folder / (name if name.endswith((".png", ".jpg", ".tif", ".gif")) else f"{name}.nii.gz")


def pairs(folder):
    (domain,) = find_domains(folder)
    assert not domain.doubts
    return {case.name: (case.images, files_in(case.label)) for case in domain.cases}


BRATS = "Set20_Training_{0:03}"
# The scan's channels, the label's files, and the case's name.
LAYOUTS = {
    "beside": ("p{0}", "p{0}_seg", "p{0}"),
    "beside, by content alone": ("p{0}", "p{0}_xyz", "p{0}"),
    "masks folder": ("images/p{0}", "masks/p{0}_mask", "p{0}"),
    "masks among the images": ("images/p{0}", "images/p{0}_xyz", "p{0}"),
    "folders without meaning": ("a/{0}", "b/outline {0}", "{0}"),
    "BTCV": ("Training/img/img{0:04}", "Training/label/label{0:04}", "img{0:04}"),
    "KiTS": ("case_{0:05}/imaging", "case_{0:05}/segmentation", "case_{0:05}"),
    "LiTS": ("volume_pt{0}/volume-{0}", "segmentations/segmentation-{0}", "volume-{0}"),
    "ACDC": ("training/p{0:03}/p{0:03}_frame01", "training/p{0:03}/p{0:03}_frame01_gt", "p{0:03}_frame01"),
    "PROMISE12": ("Case{0:02}", "Case{0:02}_segmentation", "Case{0:02}"),
    "FLARE": ("images/Tr_{0:04}_0000", "masks/Tr_{0:04}", "Tr_{0:04}"),
    "BIDS": ("sub-{0:02}/anat/sub-{0:02}_T2w", "derivatives/x/sub-{0:02}/anat/sub-{0:02}_dseg", "sub-{0:02}_T2w"),
    "BraTS": (f"{BRATS}/{BRATS}_flair|{BRATS}/{BRATS}_t1ce", f"{BRATS}/{BRATS}_seg", BRATS),
    "a folder for each sequence": ("adc/p{0}|t2/p{0}", "seg/p{0}", "p{0}"),
    "a number in the set's name": ("Set2_{0:03}", "Set2_{0:03}_seg", "Set2_{0:03}"),
    "a mask word in the set's name": ("LiverSeg_{0}", "masks/{0}", "LiverSeg_{0}"),
    "TotalSegmentator": ("s{0:04}/ct", "s{0:04}/segmentations/rib_1|s{0:04}/segmentations/rib_2", "s{0:04}"),
    "numbered structures": ("images/{0}", "labels/{0}/rib_1|labels/{0}/rib_2", "{0}"),
    "structures beside": ("p{0}", "p{0}_liver|p{0}_spleen", "p{0}"),
    "a folder for each structure": ("scans/p{0}", "liver/p{0}|spleen/p{0}", "p{0}"),
    "DRIVE": ("training/images/{0:02}_training.tif", "training/1st_manual/{0:02}_manual1.gif", "{0:02}_training"),
    "ISIC": ("Task1-2_Input/ISIC_{0:07}.jpg", "Task1_GroundTruth/ISIC_{0:07}_segmentation.png", "ISIC_{0:07}"),
    "Kvasir": ("images/cju{0}x0a{0}.jpg", "masks/cju{0}x0a{0}.jpg", "cju{0}x0a{0}"),
    "BUSI": ("benign/benign ({0}).png", "benign/benign ({0})_mask.png", "benign ({0})"),
    "LGG": ("CS_{0}_1996/CS_{0}_1996_1.tif", "CS_{0}_1996/CS_{0}_1996_1_mask.tif", "CS_{0}_1996_1"),
    "Montgomery": ("CXR/MCU_{0}_0.png", "Manual/leftMask/MCU_{0}_0.png|Manual/rightMask/MCU_{0}_0.png", "MCU_{0}_0"),
    "SegTHOR": ("train/Patient_{0:02}/Patient_{0:02}", "train/Patient_{0:02}/GT", "Patient_{0:02}"),
    "VerSe": ("rawdata/sub-v{0}/sub-v{0}_ct", "derivatives/sub-v{0}/sub-v{0}_seg-vert_msk", "sub-v{0}_ct"),
    "a number that its folder repeats": ("scans/{0:03}/img{0:03}", "labels/{0:03}/seg{0:03}", "img{0:03}"),
    "sites": ("site{0}/scans/1", "site{0}/outlines/1", "site{0}"),
}  # fmt: skip


@pytest.mark.parametrize("layout", LAYOUTS)
def test_public_layouts(tmp_path, layout):
    expected = {}
    for number in (1, 2, 10, 20):
        images, labels, (name,) = (pattern.format(number).split("|") for pattern in LAYOUTS[layout])
        labels = labels * (number != 2)  # so that pairing by order would be wrong
        put(put(tmp_path, "scan", *images), "mask", *labels)
        expected[name] = tuple(tuple(file(tmp_path, each) for each in names) for names in (images, labels))
    assert pairs(tmp_path) == expected
    assert {case.name for case in find_inputs(tmp_path)} == set(expected)


@pytest.mark.parametrize("seed", range(60))
def test_generated_layouts_pair_rightly_and_labels_never_change_the_cases(tmp_path, seed):
    random = np.random.default_rng(seed)
    styles = ["{n}", "p{n}", "case_{n:03}", "Set7-{n:02}", "p{n}_visit{v}", "{word}", "{word} {v}", "é{n}.{v}"]
    words = ["anna", "ben", "carla", "dev", "emil", "fay", "gus", "hana", "ivo", "jo", "kim", "lena"]
    style, ending = random.choice(styles), random.choice(["seg", "Mask", "gt", "xyz"])
    places = [
        ("{0}", "{0}_{1}"),
        ("{0}", "{1}-{0}"),
        ("{0}_image", "{0}_{1}"),
        ("images/{0}", "{1}/{0}"),
        ("all/one/{0}", "all/two/{0}_{1}"),
        ("{0}/ct", "{0}/{1}"),
        ("{0}/{0}_mr", "{0}/more/{0}_{1}"),
        ("{0}/scan", "drawn/{0}/{1}"),
    ]
    image, label = places[seed % len(places)]
    ids = sorted({style.format(n=n, v=random.integers(1, 3), word=words[n]) for n in random.integers(12, size=14)})
    stray, unlabelled, damaged, *others = random.permutation(ids)
    has_parts, expected = random.random() < 0.3, {}
    for id_ in (unlabelled, damaged, *others):
        part = ("test/" if id_ == others[0] else "train/") * has_parts
        put(tmp_path, "scan", part + image.format(id_))
        (file(tmp_path, part + image.format(id_)).parent / "notes.txt").touch()
        expected[file(tmp_path, part + image.format(id_))] = (
            id_ != unlabelled and part + label.format(id_, ending),
            id_,
        )
    bare = find_domains(tmp_path)[0]
    for name, id_ in [*expected.values(), ("train/" * has_parts + label.format(stray, ending), stray)]:
        if name:
            put(tmp_path, "mask", name)
            if id_ == damaged:
                file(tmp_path, name).write_bytes(b"cut short")

    (domain,) = find_domains(tmp_path)
    found = {case.image: files_in(case.label) for case in domain.cases}
    assert found == {scan: (file(tmp_path, name),) if name else () for scan, (name, _) in expected.items()}
    assert [stray in str(mask) for mask in domain.stray_labels] == [True]
    assert [(c.name, c.part, c.patient) for c in domain.cases] == [(c.name, c.part, c.patient) for c in bare.cases]
    assert len(domain.part("test")) == has_parts


def test_split_folders_give_the_splits_and_may_repeat_names(tmp_path):
    for split in ("train", "val", "test"):
        put(put(tmp_path, "scan", f"images/{split}/1", f"images/{split}/2"), "mask", f"gt/{split}/1", f"gt/{split}/2")
    (splits,) = Study(tmp_path).splits().values()
    for use, folder in (("train", "train"), ("validation", "val"), ("test", "test")):
        assert [(c.name, c.label) for c in splits[use]] == [
            (f"{folder}_{n}", file(tmp_path, f"gt/{folder}/{n}")) for n in "12"
        ]


def test_frames_are_cases_and_the_time_series_is_named(tmp_path, capsys):
    for patient in ("patient001", "patient002"):
        for frame in (f"{patient}/{patient}_frame01", f"{patient}/{patient}_frame12"):
            save(file(tmp_path, frame), blob_case(np.random.default_rng(list(frame.encode())), SHAPE)[0])
            put(tmp_path, "mask", f"{frame}_gt")
        put(tmp_path, "series", f"{patient}/{patient}_4d")
    for name in ("Info.cfg", "old.mgz"):
        (tmp_path / "patient001" / name).touch()
    run("check", tmp_path)
    said = capsys.readouterr().out
    assert "patient001_frame12: patient001/patient001_frame12.nii.gz with patient001/patient001_frame12_gt" in said
    assert "Patients     2," in said
    for text in ("patient002_4d.nii.gz. It holds several volumes", "Info.cfg. It is no scan", "old.mgz. Unpack"):
        assert text in said


@pytest.mark.parametrize(
    ("scans", "masks"),
    [("p{0}", "p{0}_rater1 p{0}_rater2"), ("images/{0}", "manual/{0} mask/{0}"), ("p{0}/pre p{0}/post", "p{0}/seg")],
)
def test_two_readings_stop_a_source_and_no_target(tmp_path, capsys, scans, masks):
    data = tmp_path / "data"
    for number in range(3):
        put(put(data, "scan", *scans.format(number).split()), "mask", *masks.format(number).split())
    assert "--list cases.csv" in failure(capsys, "check", data, "--list", tmp_path / "cases.csv")
    assert all(mask in (tmp_path / "cases.csv").read_text() for mask in masks.format(2).split())
    with pytest.raises(UserError, match="could be"):
        _ = Study(data).sources
    assert len(Study(None, data).targets[0].part("train")) == 3 * len(scans.split())


def test_a_mask_goes_to_the_scan_that_shares_its_grid(tmp_path):
    for case in ("a", "b"):
        put(put(tmp_path, "scan", f"{case}/t2"), "mask", f"{case}/seg")
        save(file(tmp_path, f"{case}/adc"), IMAGE, spacing=(2, 2, 2))
    assert [name for name, (_, label) in pairs(tmp_path).items() if label] == ["a_t2", "b_t2"]


def test_a_cases_own_name_is_no_structure(tmp_path):
    for name in (f"{kind}/{kind} ({number})" for kind in ("benign", "malignant") for number in (1, 2, 3)):
        put(put(tmp_path, "scan", f"{name}.png"), "mask", f"{name}_mask.png")
    assert table_of(find_domains(tmp_path)[0]) == ()
    (domain,) = find_domains(put(tmp_path, "mask", "benign/benign (2)_mask_1.png", "benign/benign (3)_mask_1.png"))
    assert [case.name for doubt in domain.doubts for case in doubt.cases] == ["benign (2)", "benign (3)"]


@pytest.mark.parametrize("label", ["scans/{}/seg", "labels/{}"])
def test_a_folders_number_stays_in_the_name_where_it_recurs_by_chance(tmp_path, label):
    places = [f"{patient}/visit{visit}" for patient in (1, 2, 3) for visit in (1, 2)]
    for place in places:
        put(put(tmp_path, "scan", f"scans/{place}/ct"), "mask", label.format(place))
    found = {name: labels for name, (_, labels) in pairs(tmp_path).items()}
    assert found == {place.replace("/", "_"): (file(tmp_path, label.format(place)),) for place in places}


def test_the_decathlons_layout_may_have_validation_folders(tmp_path):
    put(put(tmp_path, "scan", "imagesTr/a", "imagesVa/b"), "mask", "labelsTr/a", "labelsVa/b")
    (splits,) = Study(tmp_path).splits().values()
    assert [(case.name, case.label) for case in splits["validation"]] == [("b", file(tmp_path, "labelsVa/b"))]


@pytest.mark.parametrize("kept", [1, 2])
def test_either_rival_may_be_kept_in_the_list(tmp_path, capsys, kept):
    data, listed = tmp_path / "data", tmp_path / "cases.csv"
    put(put(data, "scan", "p1"), "mask", "p1_rater1", "p1_rater2")
    failure(capsys, "check", data, "--list", listed)
    rows = [line.split(",") for line in listed.read_text().splitlines()]
    listed.write_text("\n".join(",".join([*row[:2], row[1 + kept]]) for row in rows))
    run("check", listed)
    assert "no name, in 1 case, with 16 voxels" in capsys.readouterr().out
    assert find_domains(listed)[0].cases[0].label == file(data, f"p1_rater{kept}")


def test_a_lone_mask_is_listed_with_the_rivals_of_its_kind(tmp_path, capsys):
    data = put(tmp_path / "data", "scan", "test/images/1", "train/images/2")
    put(data, "mask", "test/mask/1", "train/manual/2", "train/mask/2")
    failure(capsys, "check", data, "--list", tmp_path / "cases.csv")
    assert [line.split(",")[2:4] for line in (tmp_path / "cases.csv").read_text().splitlines()] == [
        ["label", "label 2"],
        ["", "data/test/mask/1.nii.gz"],
        ["data/train/manual/2.nii.gz", "data/train/mask/2.nii.gz"],
    ]


def test_a_missing_sequence_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"c.t1\.nii\.gz: its case has no t2 file"):
        find_domains(put(tmp_path, "scan", "a/t1", "a/t2", "b/t1", "b/t2", "c/t1"))


def test_an_odd_label_is_no_scan(tmp_path):
    put(put(tmp_path, "scan", "p1", "p2", "p1_seg", "p2_seg", "p3", "p3_xyz"), "mask", "p1_xyz", "p2_xyz")
    assert [case.name for case in find_inputs(tmp_path)] == ["p1", "p2", "p3"]


def test_files_given_one_by_one_lose_their_masks_and_are_named_after_their_folders(tmp_path):
    put(put(tmp_path, "scan", "a/ct", "b/ct"), "mask", "a/seg", "b/seg")
    assert [case.name for case in find_inputs(sorted(tmp_path.glob("*/*")))] == ["a", "b"]
    with pytest.raises(UserError, match="so it is a mask"):
        find_inputs(file(tmp_path, "a/seg"))
    with pytest.raises(UserError, match="only masks"):
        find_inputs(put(tmp_path / "masks", "mask", "p1", "p2"))


def test_a_mask_among_declared_images_is_a_problem_and_a_missing_label_is_none(tmp_path, capsys):
    for number in range(3):
        save(file(tmp_path, f"images/p{number}"), IMAGE + number)
    run("check", put(tmp_path, "mask", "labels/p0"))
    assert "p1.nii.gz: no label has its name" in capsys.readouterr().err
    assert "p9.nii.gz: holds a few whole values" in failure(capsys, "check", put(tmp_path, "mask", "images/p9"))


def test_a_models_own_masks_are_no_labels(tmp_path):
    put(put(tmp_path, "scan", "p1", "p2"), "mask", "masks/p1", "masks/p2")
    (tmp_path / "masks" / LEDGER).touch()
    assert not any(label for _, label in pairs(tmp_path).values())


def test_a_data_set_inside_is_found_and_two_are_not_mixed(tmp_path):
    put(tmp_path, "scan", "one/imagesTr/a", "one/imagesTs/b")
    assert [(case.name, case.part) for case in find_domains(tmp_path)[0].cases] == [("a", "train"), ("b", "test")]
    with pytest.raises(UserError, match=r"several data sets \(one, two\)"):
        find_domains(put(tmp_path, "scan", "two/imagesTr/c"))


def test_bids_names_its_structures_in_a_table(tmp_path):
    put(put(tmp_path, "scan", "sub-1/anat/sub-1_ct"), "mask", "derivatives/x/sub-1/anat/sub-1_dseg")
    (tmp_path / "derivatives/x/dseg.tsv").write_text("index\tname\tcolor\n2\tliver\t#f00\n1\tspleen\t#0f0\n")
    assert [(s.name, s.values) for s in find_domains(tmp_path)[0].structures] == [("spleen", (1,)), ("liver", (2,))]


def test_a_file_for_each_structure(tmp_path):
    tumour = np.zeros_like(LABEL)
    tumour[2, 2, 1] = 255
    for case in ("p1", "p2"):
        put(tmp_path, "scan", f"{case}/ct")
        save(file(tmp_path, f"{case}/{case}_kidney_left_mask"), (LABEL == 1).astype(np.uint8))
    save(file(tmp_path, "p2/cyst"), tumour)
    (domain,) = find_domains(tmp_path)
    table = table_of(domain)
    assert [structure.name for structure in table] == ["kidney_left", "cyst"]
    first, second = (LabelMap.read(case.label, table, case.read()).as_classes(table).volume for case in domain.cases)
    np.testing.assert_array_equal(first, LABEL == 1)
    np.testing.assert_array_equal(second, np.where(tumour, 2, LABEL == 1))

    label = domain.cases[1].label
    before = label_digest(label)
    shutil.copy(label.files[0], label.files[1])
    assert label_digest(label) != before
    with pytest.raises(UserError, match="nearly the same region"):
        LabelMap.read(label, table)
    put(tmp_path, "mask", "p2/cyst")
    with pytest.raises(UserError, match=r"cyst\.nii\.gz: holds several values"):
        LabelMap.read(label, table)


def test_a_lone_structure_is_named_after_its_file_unless_it_has_several_values(tmp_path):
    for kind, names in (("binary", ["liver"]), ("mask", [])):
        put(put(tmp_path / kind, "scan", "a/ct", "b/ct"), kind, "a/liver", "b/liver")
        assert [structure.name for structure in table_of(find_domains(tmp_path / kind)[0])] == names


def dicom_label(path, series):
    label, reference = pydicom.Dataset(), pydicom.Dataset()
    reference.SeriesInstanceUID = series
    label.update({"SOPClassUID": pydicom.uid.SegmentationStorage, "Modality": "SEG"})
    label.ReferencedSeriesSequence = [reference]
    path.parent.mkdir(parents=True, exist_ok=True)
    label.save_as(path, implicit_vr=True, little_endian=True)
    return path


def test_an_archives_labels_pair_by_the_series_that_they_name(tmp_path):
    for number, place in enumerate(("p1/study/ct", "p2/first/ct", "p2/second/ct", "p3/study/ct")):
        save_dicom(tmp_path / "set" / place, IMAGE + number, np.eye(4), SeriesInstanceUID=f"1.{number}")
    bare = {case.name: content_digest(case.image) for case in find_inputs(tmp_path)}
    labels = [
        dicom_label(tmp_path / "set" / place, uid)
        for place, uid in (("p1/study/seg/1.dcm", "1.0"), ("p2/first/seg/1.dcm", "1.2"))
    ]
    (tmp_path / "set/p3/study/seg").mkdir()
    (tmp_path / "set/p3/study/seg/1.dcm").write_bytes(b"")
    cases = find_domains(tmp_path)[0].cases
    assert {case.name: case.label for case in cases} == {
        "p1": labels[0],
        "p2_first": None,
        "p2_second": labels[1],
        "p3": tmp_path / "set/p3/study/seg",
    }
    assert {case.name: content_digest(case.image) for case in cases} == bare
    assert cases[3].read().shape == SHAPE


def test_a_folder_of_mask_pictures_is_the_label_of_the_series_beside_it(tmp_path):
    for case in ("1", "2"):
        save_dicom(tmp_path / case / "DICOM_anon", IMAGE, np.eye(4))
        put(tmp_path, "mask", *(f"{case}/Ground/liver_GT_{index:03}.png" for index in range(SHAPE[2])))
    assert pairs(tmp_path) == {case: ((tmp_path / case,), (tmp_path / case / "Ground",)) for case in ("1", "2")}


@pytest.mark.parametrize(("images", "labels"), [("imagesTr", "labelsTr"), ("images", "labels")])
@pytest.mark.parametrize("label", ["{}", "{}__CT"])
def test_sequences_in_an_images_folder_are_channels(tmp_path, images, labels, label):
    expected = {}
    for case in ("CHUM-001", "pt_002"):
        scans, mask = [f"{images}/{case}__CT", f"{images}/{case}__PT"], f"{labels}/{label.format(case)}"
        put(put(tmp_path, "scan", *scans), "mask", mask)
        expected[case] = (tuple(file(tmp_path, scan) for scan in scans), (file(tmp_path, mask),))
    assert pairs(tmp_path) == expected
    assert {case.channels for case in find_inputs(tmp_path)} == {("ct", "pt")}
    # Without the folder around them, only a model of two channels joins them.
    for given in (tmp_path / images, sorted((tmp_path / images).iterdir())):
        assert len(find_inputs(given)) == 4
        assert [case.name for case in find_inputs(given, most_files=2)] == list(expected)


def test_sequences_on_different_grids_are_refused_in_a_decathlon_folder(tmp_path):
    put(put(tmp_path, "scan", "imagesTr/p1__CT"), "mask", "labelsTr/p1")
    save(file(tmp_path, "imagesTr/p1__PT"), IMAGE[:4])
    with pytest.raises(UserError, match=r"p1__PT\.nii\.gz are named as channels of one case, but do not share a grid"):
        find_domains(tmp_path)
    (tmp_path / "dataset.json").write_text('{"modality": {"0": "any"}}')
    assert list(pairs(tmp_path)) == ["p1__CT", "p1__PT"]


def test_the_top_folders_table_joins_numbered_channels_in_its_subfolders(tmp_path):
    put(tmp_path, "scan", *(f"train/images/p{case}_000{channel}" for case in (1, 2) for channel in (0, 1)))
    put(tmp_path, "mask", "train/labels/p1", "train/labels/p2")
    (tmp_path / "dataset.json").write_text('{"channel_names": {"0": "t2", "1": "adc"}}')
    assert {name: tuple(map(len, files)) for name, files in pairs(tmp_path).items()} == {"p1": (2, 1), "p2": (2, 1)}


def test_one_mask_out_of_a_labels_folder_is_no_input(tmp_path):
    with pytest.raises(UserError, match="so it is a mask"):
        find_inputs(file(put(tmp_path, "mask", "labelsTr/p1"), "labelsTr/p1"))
    assert find_inputs(file(put(tmp_path, "scan", "to_label/p1"), "to_label/p1"))


def test_a_datalist_may_use_the_words_of_a_table(tmp_path, caplog):
    put(put(tmp_path, "scan", "a"), "mask", "b", "c")
    entry = '{"image": "a.nii.gz", "seg": "b.nii.gz", "patient_id": 7, "gt": "c.nii.gz"}'
    (tmp_path / "list.json").write_text(f'{{"training": [{entry}]}}')
    (case,) = find_domains(tmp_path / "list.json")[0].cases
    assert (case.label, case.patient) == (file(tmp_path, "b"), "7")
    assert "its key 'gt' is not used" in caplog.text


def test_named_channels_are_not_silently_taken_for_unnamed_ones(tmp_path, caplog):
    (case,) = find_inputs(put(tmp_path, "scan", "p1_t2", "p1_adc"), most_files=2)
    case.read(ChannelChoice(("0", "1"), ("0", "1")))
    assert "2 channels (adc, t2) are taken in that order" in caplog.text


@pytest.mark.parametrize(("green", "is_mask"), [(np.linspace(60, 180, 96), False), (128, True), (255, True)])
def test_an_overexposed_photograph_is_no_jpeg_mask(tmp_path, green, is_mask):
    pixels = np.zeros((128, 128, 3), np.uint8)
    pixels[16:112, 16:112, 0], pixels[16:112, 16:112, 1] = 255, green
    Image.fromarray(pixels).save(tmp_path / "eye.jpg", quality=90)
    assert holds_mask(tmp_path / "eye.jpg") == is_mask
