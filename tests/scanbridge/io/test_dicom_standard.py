"""SEG and RTSTRUCT against the standard's rules, and against dciodvfy, plastimatch and rt-utils where installed."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pydicom
import pytest
from helpers import save_dicom
from matplotlib.path import Path as Polygon
from scipy import ndimage
from skimage.measure import find_contours

from scanbridge.io.dicom.contours import filled, outlines
from scanbridge.io.dicom.result_sources import item
from scanbridge.io.dicom.results import write_rtstruct, write_seg
from scanbridge.io.reading import read_image, read_label
from scanbridge.io.volumes.segments import segment_names

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")  # about the invalid values that tests write

# A myocardium around its ventricle, with an island in one slice. In the last slice, both are noise.
RADII = np.hypot(*(np.indices((32, 32)) - np.array([15.3, 14.6])[:, None, None]))
HEART = np.zeros((32, 32, 4), np.uint8)
HEART[RADII < 12, :3], HEART[RADII < 7, :3], HEART[RADII < 2, 1] = 1, 2, 1
HEART[..., 3] = np.random.default_rng(0).choice(3, (32, 32), p=[0.1, 0.7, 0.2])
NAMES = {1: "myocardium", 3: "absent", 2: "ventricle"}
MASKS = [np.random.default_rng(seed).random((17, 19)) < 0.4 + seed / 60 for seed in range(30)]
MASKS.append(np.abs(np.indices((17, 19)) - 8).max(axis=0) % 2 == 0)  # rings within rings
WRITERS = [write_seg, write_rtstruct]


def series(folder, slices=4, **tags):
    tags = {"StudyInstanceUID": "2.25.1", "FrameOfReferenceUID": "2.25.2", "PatientID": "p7"} | tags
    return save_dicom(folder / "ct", 100.0 * HEART[..., :slices], np.diag([-1.25, -1.25, 3, 1]), **tags)


def written(write, folder, label=HEART, names=NAMES):
    write(replace(read_image(folder), voxels=label[None]), names, folder, folder.parent / "result.dcm")
    return folder.parent / "result.dcm"


def output_of(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = subprocess.run([program, *arguments], capture_output=True, text=True, errors="replace", check=False)
    return done.stdout + done.stderr


def errors_in(path):
    report = output_of("dciodvfy", path).splitlines()
    assert {"Segmentation", "RTStructureSet"} & {*report}  # it has recognised the object
    return [line for line in report if line.startswith("Error")]


def box(x, y, width, height):
    return np.array([(x, y), (x + width, y), (x + width, y + height), (x, y + height)]) - 0.5


def test_a_reader_that_fills_every_contour_keeps_the_holes():
    for mask in MASKS:
        contours, centres = outlines(mask), np.argwhere(np.ones_like(mask))
        assert len(contours) == ndimage.label(mask)[1]
        covered = sum(Polygon(contour).contains_points(centres).astype(int) for contour in contours)
        np.testing.assert_array_equal(covered.reshape(mask.shape), mask)
        assert all(mask[tuple(contour.round().astype(int).T)].all() for contour in contours)
        np.testing.assert_array_equal(filled(contours, mask.shape), mask)


@pytest.mark.parametrize("xor", [False, True])
def test_nested_contours_are_holes_and_islands_in_any_order_and_direction(xor):
    random = np.random.default_rng(0)
    for mask in MASKS:
        nested = [loop[:: random.choice([-1, 1])] - 1 for loop in find_contours(np.pad(mask, 1), 0.52)]
        np.testing.assert_array_equal(
            filled([nested[n] for n in random.permutation(len(nested))], mask.shape, xor), mask
        )


@pytest.mark.parametrize(
    ("contours", "count"),
    [
        ([box(0, 0, 15, 15), box(9, 5, 15, 11)], 330),
        ([box(0, 0, 10, 10), box(0, 0, 10, 10), np.roll(box(0, 0, 10, 10), 1, axis=0)], 100),
        ([box(0, 0, 10, 10), box(5, 0, 10, 10), box(8, 0, 10, 10)], 180),
        ([box(0, 0, 10, 10), box(2, 2, 4, 4), box(4, 4, 4, 4)], 100 - 28),  # holes that overlap
        ([box(0, 0, 10, 10), box(2, 2, 6, 6), box(6, 4, 8, 2)], 64 + 4 + 8),  # a bar from the hole to the outside
        ([box(0, 0, 10, 10), box(3, 0, 10, 10), box(5, 4, 2, 2)], 130 - 4),  # a hole in both
        ([box(1, 1, 4, 4) + 0.5, box(1, 1, 4, 4)[::-1] + 0.5], 16),  # a ring one pixel wide, drawn through its centres
        ([box(0, 0, 10, 10), box(-40, -40, 3, 3), box(90, 2, 3, 3)], 100),
    ],
)
def test_overlapping_contours_add_up(contours, count):
    assert filled(contours, (32, 32)).sum() == count


@pytest.mark.parametrize(("kind", "count"), [("CLOSED_PLANAR", 330), ("CLOSEDPLANAR_XOR", 270)])
def test_contours_cancel_out_only_where_the_file_says_so(tmp_path, kind, count):
    file = pydicom.dcmread(path := written(write_rtstruct, series(tmp_path), HEART % 2))
    file.ROIContourSequence[0].ContourSequence = [
        item(
            ContourGeometricType=kind, NumberOfContourPoints=4, ContourData=np.insert(points, 2, 3, 1).ravel().tolist()
        )
        for points in (1.25 * box(0, 0, 15, 15), 1.25 * box(9, 5, 15, 11))
    ]
    file.save_as(path)
    assert read_label(path, read_image(tmp_path / "ct")).volume.sum(axis=(0, 1)).tolist() == [0, count, 0, 0]


def test_plastimatch_gives_our_voxels(tmp_path):
    path = written(write_rtstruct, folder := series(tmp_path))
    output_of("plastimatch", "convert", "--input", path, "--referenced-ct", folder, "--output-prefix", tmp_path / "out")
    assert sorted(file.stem for file in (tmp_path / "out").iterdir()) == ["myocardium", "ventricle"]
    for value in (1, 2):
        theirs = read_label(tmp_path / f"out/{NAMES[value]}.mha", read_image(folder))
        np.testing.assert_array_equal(theirs.volume, value == HEART)


def test_rt_utils_gives_our_voxels_and_we_give_its_own(tmp_path):
    builder, folder = (
        pytest.importorskip("rt_utils").RTStructBuilder,
        series(tmp_path, StudyDate="", StudyTime="", StudyID=""),
    )
    file = builder.create_from(str(folder), str(written(write_rtstruct, folder)))
    masks = [file.get_roi_mask_by_name(name).swapaxes(0, 1) for name in file.get_roi_names()]
    np.testing.assert_array_equal(masks, [HEART == 1, HEART == 2])
    file = builder.create_new(str(folder))
    file.add_roi(HEART.swapaxes(0, 1) == 1)
    file.save(str(tmp_path / "theirs.dcm"))
    np.testing.assert_array_equal(read_label(tmp_path / "theirs.dcm", read_image(folder)).volume, HEART == 1)


def test_a_structure_set_lists_only_the_structures_that_it_draws(tmp_path):
    file = pydicom.dcmread(written(write_rtstruct, series(tmp_path)))
    assert {region.ROINumber: region.ROIName for region in file.StructureSetROISequence} == {
        1: "myocardium",
        3: "ventricle",
    }
    for sequence in (file.ROIContourSequence, file.RTROIObservationsSequence):
        assert [region.ReferencedROINumber for region in sequence] == [1, 3]


INVALID = {
    "PatientAge": "45",
    "PatientWeight": "70.123456789012345678",
    "PatientSize": [1.7, 1.8],
    "PatientSex": "male",
    "PatientBirthDate": "19700231",
    "PatientName": "a^b^c^d^e^f",
    "StudyDate": "2020.01.02",
    "StudyTime": "12:30:00",
    "StudyID": "x" * 17,
    "AccessionNumber": "a\\b",
    "StudyDescription": "two\nlines",
    "ReferringPhysicianName": "x" * 65,
    "LossyImageCompression": "NO",
}
VALID = {"PatientAge": "045Y", "PatientWeight": 70.5, "PatientSex": "F", "StudyDate": "20200102", "StudyTime": "1230"}
VALID |= {"PatientName": "Müller^Jö", "StudyDescription": "Herz, früh", "DeidentificationMethod": ["a", "b"]}
ODD_SERIES = {
    "valid": VALID | {"SpecificCharacterSet": "ISO_IR 100", "SliceThickness": 3},
    "invalid": INVALID,
    "anonymised": {"PatientBirthDate": "00010101", "StudyTime": "235960", "PatientAge": "0Y", "StudyID": "a\x7f"},
    "incomplete": {"PatientIdentityRemoved": "YES", "ClinicalTrialSponsorName": "a", "PatientSpeciesDescription": "b"},
    "scanner": {"Manufacturer": "a", "StationName": "x" * 17, "PositionReferenceIndicator": "x" * 65},
    "lossy": {"LossyImageCompression": "01", "LossyImageCompressionRatio": "1.23456789012345678"},
    "long numbers": {"PixelSpacing": ["1.25000000000000001"] * 2, "SliceThickness": "3.00000000000000001"},
    "no thickness": {"SliceThickness": 0, "SpacingBetweenSlices": -3},
    "rounded": {"ImageOrientationPatient": [0.707, 0.707, 0, -0.707, 0.707, 0]},
}


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("kind", ODD_SERIES)
def test_dciodvfy_finds_no_error(tmp_path, write, kind):
    assert errors_in(written(write, series(tmp_path, **ODD_SERIES[kind]))) == []


def test_dciodvfy_finds_no_error_in_an_empty_seg(tmp_path):
    assert errors_in(written(write_seg, series(tmp_path), 0 * HEART)) == []


@pytest.mark.parametrize("write", WRITERS)
def test_only_valid_values_are_copied_and_the_others_are_named(tmp_path, write, caplog):
    file = pydicom.dcmread(written(write, series(tmp_path / "a", **ODD_SERIES["valid"])))
    assert {keyword: file.get(keyword) for keyword in VALID} == VALID
    assert not caplog.text
    file = pydicom.dcmread(written(write, series(tmp_path / "b", **INVALID)))
    assert {file.get(keyword) or "00" for keyword in INVALID} == {"00"}
    assert all(keyword in caplog.text for keyword in INVALID)
    assert "19700231" not in caplog.text


@pytest.mark.parametrize("write", WRITERS)
def test_an_invalid_identity_is_kept_with_a_warning(tmp_path, write, caplog):
    file = pydicom.dcmread(written(write, series(tmp_path, StudyInstanceUID="2.25.01", PatientID="x" * 65)))
    assert (file.StudyInstanceUID, file.PatientID) == ("2.25.01", "x" * 65)
    assert "invalid StudyInstanceUID, PatientID" in caplog.text


@pytest.mark.parametrize(("slices", "declared", "thickness"), [(4, 5, 5), (4, None, 3), (4, 0, 3), (1, None, 1)])
def test_a_seg_always_has_a_slice_thickness(tmp_path, slices, declared, thickness):
    file = pydicom.dcmread(written(write_seg, series(tmp_path, slices, SliceThickness=declared), HEART[..., :slices]))
    assert file.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SliceThickness == thickness


def test_a_thickness_with_a_comma_gives_way_to_the_step(tmp_path):
    for file in series(tmp_path, SliceThickness="5.125").iterdir():
        file.write_bytes(file.read_bytes().replace(b"5.125 ", b"5,125 "))
    file = pydicom.dcmread(written(write_seg, tmp_path / "ct"))
    assert file.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SliceThickness == 3


def code(value, meaning, **more):
    return [item(CodeValue=value, CodingSchemeDesignator="SCT", CodeMeaning=meaning, **more)]


SIDES = code("7771000", "Links"), code("G-A100", "Right")


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["Kidney", "Kidney"], ["left Kidney", "right Kidney"]),
        (["Kidney_L", "RightKidney"], ["Kidney_L", "RightKidney"]),
        (["L1 pedicle", "Bright cyst"], ["left L1 pedicle", "right Bright cyst"]),
    ],
)
def test_a_coded_side_joins_a_name_that_lacks_it(tmp_path, write, given, expected):
    file = pydicom.dcmread(path := written(write, series(tmp_path), names=dict(enumerate(given, start=1))))
    for number, side in enumerate(SIDES):
        kind = code("64033007", "Kidney", SegmentedPropertyTypeModifierCodeSequence=side)
        if write is write_seg:
            file.SegmentSequence[number].SegmentedPropertyTypeCodeSequence = kind
        else:
            file.RTROIObservationsSequence[number].RTROIIdentificationCodeSequence = kind
    file.save_as(path)
    assert list(segment_names(path).values()) == expected


def test_a_regions_side_names_the_region_and_not_a_tumour_in_it(tmp_path):
    file = pydicom.dcmread(path := written(write_seg, series(tmp_path), names={1: "kidney", 2: "tumour"}))
    for segment in file.SegmentSequence:
        segment.AnatomicRegionSequence = code("64033007", "Kidney", AnatomicRegionModifierSequence=SIDES[0])
    file.save_as(path)
    assert segment_names(path) == {1: "left kidney", 2: "tumour"}
