import shutil
import sys
from dataclasses import replace

import highdicom
import nibabel as nib
import numpy as np
import pydicom
import pytest
from helpers import reoriented, save_dicom
from matplotlib.path import Path as Polygon
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid
from scipy.spatial.transform import Rotation

from scanbridge.common.errors import UserError
from scanbridge.data.dataset import Structure
from scanbridge.data.labels.maps import LabelMap, values_in
from scanbridge.io.dicom.contours import filled, outlines
from scanbridge.io.dicom.labels import is_dicom_label, referenced_series
from scanbridge.io.dicom.result_sources import source_of
from scanbridge.io.dicom.results import write_rtstruct, write_seg
from scanbridge.io.reading import read_image, read_label
from scanbridge.io.volumes.segments import segment_names

# Its slices' pixels fill no whole number of bytes. The organ has a hole and an island, and skips a slice.
LABEL = np.zeros((15, 13, 7), np.uint8)
LABEL[1:9, 2:11, [1, 2, 3, 5]], LABEL[3:7, 4:9, 2], LABEL[4, 6, 2] = 1, 0, 1
LABEL[9:15, 0:4, 3:5], LABEL[11:13, 8:10, 4] = 2, 2
IMAGE = 100.0 * LABEL + np.random.default_rng(0).integers(0, 9, LABEL.shape)
NAMES = {1: "liver", 2: "rein gauche é"}
STRAIGHT = nib.affines.from_matvec(np.diag([-0.7, -1.1, 3]), [5, -8, 20])
OBLIQUE = nib.affines.from_matvec(Rotation.from_euler("xyz", [20, -15, 30], degrees=True).as_matrix()) @ STRAIGHT
SLICES = np.arange(7)
# Each series' affine, and its slices' first pixels in voxels.
SERIES = {
    "straight": (STRAIGHT, np.outer(SLICES, [0, 0, 1])),
    "oblique": (OBLIQUE, np.outer(SLICES, [0, 0, 1])),
    "tilted": (OBLIQUE, np.outer(SLICES, [0, 0.5, 1])),
    "uneven": (STRAIGHT, np.outer([0, 1, 2, 4.5, 7, 9.5, 12], [0, 0, 1])),
}
LEFT_EMPTY = ("PatientBirthDate", "PatientSex", "StudyID", "StudyDate", "StudyTime", "AccessionNumber")


def series(folder, kind="straight", **tags):
    affine, starts = SERIES[kind]
    tags = {"StudyInstanceUID": "1.2", "FrameOfReferenceUID": "1.3", "PatientID": "p7", "SliceThickness": 3} | tags
    origins = nib.affines.apply_affine(affine, starts)
    return save_dicom(folder, IMAGE, affine, origins, **dict.fromkeys(LEFT_EMPTY, "") | tags)


def slices_in(folder):
    """In the order of `LABEL`, which the helper gives as their intercepts."""
    return sorted(map(pydicom.dcmread, folder.iterdir()), key=lambda file: -file.RescaleIntercept)


def seg(path, folder, frames=LABEL.T, kind="BINARY", **options):
    tissue = codes.SCT.Tissue
    segments = [highdicom.seg.SegmentDescription(n, name, tissue, tissue, "MANUAL") for n, name in NAMES.items()]
    ids = generate_uid(), 2, generate_uid(), 1, "a", "b", "1", "1"
    highdicom.seg.Segmentation(slices_in(folder), frames, kind, segments, *ids, **options).save_as(path)
    return path


def edited(path, change):
    file = pydicom.dcmread(path)
    change(file)
    file.save_as(path)
    return path


def mask_of(folder):
    """`LABEL` on the grid of a straight or oblique series."""
    return replace(read_image(folder), voxels=LABEL[None])


def rtstruct(path, folder):
    write_rtstruct(mask_of(folder), NAMES, folder, path)
    return path


@pytest.mark.parametrize("name", ["dicom_seg/liver.dcm", "rtstruct/rt.dcm"])
def test_a_real_label_is_known_by_its_header_and_names_its_series(real_data, name):
    label = real_data / "formats" / name
    image = next((label.parent / "ct").iterdir())
    assert is_dicom_label(label)
    assert not is_dicom_label(image)
    assert not is_dicom_label(image.parent)
    assert referenced_series(label) == pydicom.dcmread(image).SeriesInstanceUID


def test_real_segs_are_read_without_highdicom(real_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "highdicom", None)
    folder = real_data / "formats/dicom_seg"
    image = read_image(folder / "ct")
    liver = read_label(folder / "liver.dcm", image).volume == 1
    assert (liver.sum(), segment_names(folder / "liver.dcm")) == (107_098, {1: "Liver"})
    assert np.mean(np.abs(image.volume[liver]) < 150) > 0.98  # soft tissue
    assert np.unique(read_label(folder / "partial_overlaps.dcm", image).voxels).tolist() == [0, 1, 2, 3, 4, 5]


def test_real_structure_sets(real_data, caplog):
    folder = real_data / "formats/rtstruct"
    image = read_image(folder / "ct")
    label = read_label(folder / "rt.dcm", image).volume
    # A square from -51 to -27 mm, with a hole from -47 to -32 mm.
    assert np.flatnonzero(label[175, :, 0]).tolist() == [*range(152, 160), *range(191, 201)]
    assert not label[..., 1].any()
    assert read_label(folder / "invalid_reference_rt.dcm", image).voxels.any()
    assert "has no slice for 1 of the 3 planes" in caplog.text


@pytest.mark.parametrize(
    ("kind", "frames", "options"),
    [
        ("BINARY", LABEL.T, {}),
        ("BINARY", np.stack([LABEL.T > 0, LABEL.T == 2], -1), {"omit_empty_frames": False}),
        ("FRACTIONAL", np.stack([0.3 + 0.4 * (LABEL.T == 1), 0.9 * (LABEL.T == 2)], -1), {}),
        ("LABELMAP", LABEL.T, {}),
        ("LABELMAP", LABEL.T, {"transfer_syntax_uid": pydicom.uid.RLELossless}),
    ],
)
def test_every_kind_of_seg_lies_on_its_series(tmp_path, kind, frames, options):
    folder = series(tmp_path / "ct", "oblique")
    path = seg(tmp_path / "seg", folder, frames, kind, **options)
    np.testing.assert_array_equal(read_label(path, read_image(folder)).volume, LABEL)
    assert (segment_names(path), values_in(path)) == (NAMES, (1, 2))


def test_a_seg_may_be_cropped_mirrored_and_shuffled_in_a_folder_of_its_own(tmp_path):
    def change(file):
        order = np.random.default_rng(0).permutation(file.NumberOfFrames)
        file.PixelData = pydicom.pixels.pack_bits(file.pixel_array[order, :11, :0:-1])
        file.Rows, file.Columns = 11, 14
        file.PerFrameFunctionalGroupsSequence = [file.PerFrameFunctionalGroupsSequence[n] for n in order]
        file.SharedFunctionalGroupsSequence[0].PlaneOrientationSequence[0].ImageOrientationPatient[0] = -1
        for frame in file.PerFrameFunctionalGroupsSequence:
            frame.PlanePositionSequence[0].ImagePositionPatient[0] = 4.8

    folder = series(tmp_path / "ct")
    (tmp_path / "seg").mkdir()
    edited(seg(tmp_path / "seg/1.dcm", folder), change)
    np.testing.assert_array_equal(read_label(tmp_path / "seg", read_image(folder)).volume, LABEL)


@pytest.mark.parametrize("write", [seg, rtstruct])
def test_a_label_fits_its_series_as_nifti_in_another_axis_order(tmp_path, write):
    path = write(tmp_path / "label.dcm", series(tmp_path / "ct", "oblique"))
    nib.save(reoriented(nib.Nifti1Image(IMAGE, OBLIQUE), "IRA"), tmp_path / "ct.nii")
    expected = reoriented(nib.Nifti1Image(LABEL, OBLIQUE), "IRA").dataobj
    np.testing.assert_array_equal(read_label(path, read_image(tmp_path / "ct.nii")).volume, expected)


@pytest.mark.parametrize("kind", SERIES)
def test_results_lie_on_the_source_slices(tmp_path, kind):
    folder = series(tmp_path / "ct", kind)
    image, sources = read_image(folder), slices_in(folder)
    mask = read_label(seg(tmp_path / "drawn", folder), image)
    assert image.volume[mask.volume == 2].mean() > 170
    assert mask.volume.any(axis=(0, 1)).sum() == (10 if kind == "uneven" else 5)
    mask = replace(mask, voxels=np.array([0, 500, 7])[mask.voxels])
    for write in (write_seg, write_rtstruct):
        write(mask, {500: NAMES[1], 7: NAMES[2], 9: "absent"}, folder, tmp_path / write.__name__)
        assert segment_names(tmp_path / write.__name__) == NAMES | ({3: "absent"} if write is write_seg else {})
        np.testing.assert_array_equal(
            np.array([0, 500, 7])[read_label(tmp_path / write.__name__, image).voxels], mask.voxels
        )

    uids = [source.SOPInstanceUID for source in sources]
    frames = highdicom.seg.segread(tmp_path / "write_seg").get_pixels_by_source_instance(
        uids, combine_segments=True, assert_missing_frames_are_empty=True
    )
    np.testing.assert_array_equal(frames.T, LABEL)

    # Matplotlib fills the contours, so that a mistake shared by our writer and reader would show.
    drawn, centres = np.zeros_like(LABEL), np.argwhere(np.ones(LABEL.shape[:2]))
    for region in pydicom.dcmread(tmp_path / "write_rtstruct").ROIContourSequence:
        for contour in region.get("ContourSequence", ()):
            index = uids.index(contour.ContourImageSequence[0].ReferencedSOPInstanceUID)
            to_pixels = highdicom.spatial.ReferenceToPixelTransformer.for_image(sources[index], round_output=False)
            points = to_pixels(np.reshape(contour.ContourData, (-1, 3)))
            assert np.abs(points[:, 2]).max() < 1e-3
            inside = Polygon(points[:, :2]).contains_points(centres).reshape(LABEL.shape[:2])
            drawn[..., index] ^= inside * np.uint8(region.ReferencedROINumber)
    np.testing.assert_array_equal(drawn, LABEL)


@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_a_result_names_its_patient_and_is_marked_as_automatic_and_for_research(tmp_path, write):
    folder = series(tmp_path / "ct", SpecificCharacterSet="ISO_IR 100", PatientName="Müller^Jö", PatientSex="X")
    shutil.copy(folder / "IM0003", folder / "IM0103")  # exported twice
    write(mask_of(folder), NAMES, folder, tmp_path / "out")
    file = pydicom.dcmread(tmp_path / "out")
    assert (file.PatientName, file.PatientID, file.StudyInstanceUID) == ("Müller^Jö", "p7", "1.2")
    assert referenced_series(tmp_path / "out") == slices_in(folder)[0].SeriesInstanceUID != file.SeriesInstanceUID
    assert file.ContentQualification == "RESEARCH"
    assert [element.value for element in file.iterall()].count("AUTOMATIC") == 2


def test_an_empty_mask_is_written_and_read_as_a_seg(tmp_path):
    folder = series(tmp_path / "ct")
    write_seg(replace(mask_of(folder), voxels=0 * LABEL[None]), NAMES, folder, tmp_path / "out")
    assert not read_label(tmp_path / "out", read_image(folder)).voxels.any()


@pytest.mark.slow
@pytest.mark.parametrize("write", [write_seg, write_rtstruct])
def test_a_real_enhanced_series_gets_its_mask_back(real_data, tmp_path, write):
    folder = real_data / "formats/dicom/mr_philips_enhanced_multiframe"
    image = read_image(folder)
    mask = replace(image, voxels=(image.voxels > np.percentile(image.voxels, 99)).astype(np.uint8))
    write(mask, {1: "bright"}, folder, tmp_path / "out")
    np.testing.assert_array_equal(read_label(tmp_path / "out", image).voxels, mask.voxels)


def test_a_series_without_the_uids_to_refer_to_is_refused(tmp_path):
    with pytest.raises(UserError, match="has no StudyInstanceUID"):
        source_of(series(tmp_path, StudyInstanceUID=""))


def test_contours_keep_every_pixel_of_any_mask():
    for mask in np.random.default_rng(0).random((20, 9, 11)) > 0.45:
        np.testing.assert_array_equal(filled(outlines(mask), mask.shape), mask)


def test_a_contour_may_run_through_pixel_centres_have_a_keyhole_and_leave_the_slice():
    keyhole = [
        (-3, 1),
        (9, 1),
        (9, 7),
        (-3, 7),
        (-3, 4.5),
        (2, 4.5),
        (2, 6),
        (5, 6),
        (5, 3),
        (2, 3),
        (2, 4.5),
        (-3, 4.5),
    ]
    expected = np.zeros((8, 9), bool)
    expected[:, 1:8], expected[3:5, 4:6] = True, False
    np.testing.assert_array_equal(filled([np.array(keyhole)], (8, 9)), expected)


def test_points_and_lines_are_left_out_by_name_and_a_repeated_contour_counts_once(tmp_path, caplog):
    def change(file):
        liver, kidney = (region.ContourSequence for region in file.ROIContourSequence)
        liver.append(liver[0])
        for contour in kidney:
            contour.ContourGeometricType = "OPEN_PLANAR"

    folder = series(tmp_path / "ct")
    path = edited(rtstruct(tmp_path / "rs", folder), change)
    np.testing.assert_array_equal(read_label(path, read_image(folder)).volume, LABEL == 1)
    assert segment_names(path) == {1: "liver"}
    assert "open lines of 'rein gauche é'" in caplog.text


@pytest.mark.parametrize("write", [seg, rtstruct])
def test_a_label_of_another_scan_is_refused(tmp_path, write):
    path = write(tmp_path / "label", series(tmp_path / "ct"))
    same_space = read_image(series(tmp_path / "pet"))
    np.testing.assert_array_equal(read_label(path, same_space).volume, LABEL)
    converted = replace(same_space, slices=())
    others = {
        "another series": read_image(series(tmp_path / "other", FrameOfReferenceUID="1.4")),
        "other planes": replace(converted, affine=OBLIQUE),
        "no slice for 2 of the 5": replace(converted, voxels=converted.voxels[..., :4]),
        "striped": replace(converted, voxels=converted.voxels.repeat(2, 3), affine=STRAIGHT @ np.diag([1, 1, 0.5, 1])),
        "covers a voxel": replace(converted, affine=STRAIGHT + np.outer([99, 0, 0, 0], [0, 0, 0, 1])),
    }
    for cause, image in others.items():
        with pytest.raises(UserError, match=cause):
            read_label(path, image)


@pytest.mark.parametrize("write", [seg, rtstruct])
def test_a_label_that_is_cut_short_is_refused(tmp_path, write):
    folder = series(tmp_path / "ct")
    whole = write(tmp_path / "label", folder).read_bytes()
    for share in (0.7, 0.8, 0.9):
        (tmp_path / "cut").write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(UserError, match="cut short"):
            read_label(tmp_path / "cut", read_image(folder))


def test_a_table_never_renames_a_structure_by_its_number(tmp_path):
    path = rtstruct(tmp_path / "rs", series(tmp_path / "ct"))
    with pytest.raises(UserError, match=r"undeclared label values \['liver'"):
        LabelMap.read(path, [Structure("spleen", (1,)), Structure("aorta", (2,))])
