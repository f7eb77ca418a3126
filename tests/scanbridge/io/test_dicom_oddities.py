"""DICOM as exporters really write it: other places for tags, other scales, and stray files."""

import shutil

import numpy as np
import pydicom
import pytest
from helpers import find_inputs, save, save_dicom
from pydicom import uid

from scanbridge.common.errors import UserError
from scanbridge.data.layouts import find_domains
from scanbridge.io.formats import content_digest
from scanbridge.io.reading import read_image, read_scan
from scanbridge.planning.survey import survey_scan

VOXELS = np.arange(6 * 5 * 7).reshape(6, 5, 7)
AFFINE = np.diag([-1.0, -2.0, 3.0, 1.0])
AXIAL = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
OCT = {"SOPClassUID": uid.OphthalmicTomographyImageStorage, "Modality": "OPT"}


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def one_file(path, voxels, kind="<u2", compress=False, **tags):
    """All frames in one MR file, which has no geometry but that in `tags`."""
    (file,) = item(SOPClassUID=uid.EnhancedMRImageStorage, SOPInstanceUID=uid.generate_uid(), Modality="MR")
    file.update({"SeriesInstanceUID": "1.2", "SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"})
    file.update(dict(zip(("Columns", "Rows", "NumberOfFrames"), voxels.shape, strict=True)))
    file.update({"BitsAllocated": 16, "BitsStored": 16, "HighBit": 15, "PixelRepresentation": int("i" in kind)} | tags)
    file.PixelData = voxels.astype(kind).tobytes("F")
    file.file_meta = pydicom.dataset.FileMetaDataset()
    file.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if compress:
        file.compress(uid.RLELossless)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def shared(**measures):
    groups = item(PixelMeasuresSequence=item(**measures), PlaneOrientationSequence=item(**AXIAL))
    return {"SharedFunctionalGroupsSequence": groups}


def assert_is_the_volume(path):
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.volume, VOXELS)
    np.testing.assert_allclose(scan.affine, AFFINE)
    return scan


@pytest.mark.parametrize("kind", [OCT, {}])
@pytest.mark.parametrize(
    "tags",
    [
        shared(PixelSpacing=[2, 1], SliceThickness=3),
        shared(PixelSpacing=[2, 1], SliceThickness=9, SpacingBetweenSlices=3),
        shared(PixelSpacing=[2, 1]) | {"SpacingBetweenSlices": 3, "ImagePositionPatient": [0, 0, 0]},
        {"ImagerPixelSpacing": [2, 1], "SliceThickness": 3},
        {"PixelSpacing": [2, 1], "SliceLocationVector": list(range(0, 21, 3))} | AXIAL,
    ],
)
def test_frames_without_positions_keep_their_size(tmp_path, kind, tags):
    scan = assert_is_the_volume(one_file(tmp_path / "a.dcm", VOXELS, **kind, **tags))
    assert (scan.modality, scan.has_size) == (kind.get("Modality", "MR"), True)
    assert (scan.warning is None) == (bool(kind) or "SliceLocationVector" in tags)
    assert survey_scan(*find_inputs(tmp_path / "a.dcm")).is_oct == bool(kind)


def test_frames_go_by_their_numbers_and_a_placeholder_is_no_position(tmp_path):
    order, nowhere = [3, 0, 6, 1, 5, 2, 4], item(ImagePositionPatient=[0, 0, 0])
    frames = [
        *(item(FrameContentSequence=item(InStackPositionNumber=n + 1), PlanePositionSequence=nowhere)[0] for n in order)
    ]
    tags = OCT | shared(PixelSpacing=[2, 1], SliceThickness=3)
    assert_is_the_volume(
        one_file(tmp_path / "a.dcm", VOXELS[..., order], PerFrameFunctionalGroupsSequence=frames, **tags)
    )
    for n in order:
        one_file(tmp_path / f"b/{6 - n}.dcm", VOXELS[..., [n]], InstanceNumber=n, **tags)
    assert_is_the_volume(tmp_path / "b")


def test_no_size_is_invented(tmp_path):
    scan = read_scan(one_file(tmp_path / "a/a.dcm", VOXELS, PixelSpacing=[2, 1], **AXIAL))
    assert not scan.has_size
    assert "no voxel size along z" in scan.warning
    with pytest.raises(UserError, match="time points"):
        read_scan(one_file(tmp_path / "b/a.dcm", VOXELS, FrameTime=40, **shared(PixelSpacing=[2, 1], SliceThickness=3)))


def test_each_eye_of_one_series_is_a_case(tmp_path):
    files = [one_file(tmp_path / f"{eye}.dcm", VOXELS + n, **OCT) for n, eye in enumerate(("od", "os"))]
    assert [read_scan(case.image).volume.min() for case in find_inputs(files)] == [0, 1]


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("kind", [{}, OCT, {"SOPClassUID": uid.LegacyConvertedEnhancedCTImageStorage}])
def test_each_frame_has_its_own_scale(tmp_path, kind, compress):
    scales = [item(RescaleSlope=0.5, RescaleIntercept=-n) for n in range(7)]
    frames = [item(PixelValueTransformationSequence=scale)[0] for scale in scales]
    stored = 2 * (VOXELS + np.arange(7))
    file = one_file(tmp_path / "a.dcm", stored, compress=compress, PerFrameFunctionalGroupsSequence=frames, **kind)
    np.testing.assert_array_equal(read_scan(file).volume, VOXELS)


HU = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
INVERTED = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11}
TABLE = item(LUTDescriptor=[210, 0, 16], LUTData=(np.arange(210, dtype="<u2") * 3).tobytes())


@pytest.mark.parametrize(
    ("stored", "kind", "tags", "expected"),
    [
        (4095 - VOXELS, "<u2", INVERTED, VOXELS),
        (100 - VOXELS, "<i2", INVERTED, VOXELS),
        (VOXELS, "<u2", INVERTED | HU, VOXELS - 1024),
        (4095 - VOXELS, "<u2", INVERTED | HU, VOXELS - 1024),
        (VOXELS, "<u2", {"ModalityLUTSequence": TABLE}, VOXELS * 3),
        (VOXELS + 2**15, "<u2", {"BitsStored": 12, "HighBit": 11}, VOXELS),  # an overlay in the top bit
        ((VOXELS - 99) % 4096, "<i2", {"BitsStored": 12, "HighBit": 11}, VOXELS - 99),
        (VOXELS * 200, "<i2", {"RescaleSlope": 2, "RescaleIntercept": 0}, VOXELS * 400),  # wraps around
    ],
)
def test_declared_values_are_honoured(tmp_path, stored, kind, tags, expected):
    np.testing.assert_array_equal(read_image(one_file(tmp_path / "a.dcm", stored, kind, **tags)).volume, expected)


@pytest.mark.parametrize(
    ("marks", "kind", "tags"),
    [
        (-2000, "<i2", {"PixelPaddingValue": -2000}),
        (-2000, "<i2", {"PixelPaddingValue": 63536}),
        (4000, "<u2", {"PixelPaddingValue": 4000}),
        (3000 + np.arange(7), "<u2", {"PixelPaddingValue": 3006, "PixelPaddingRangeLimit": 3000}),
    ],
)
def test_padding_becomes_air(tmp_path, marks, kind, tags):
    stored, expected = VOXELS.copy(), VOXELS - 1024
    stored[-1], expected[-1] = marks, -1024
    file = pydicom.dcmread(one_file(tmp_path / "a.dcm", stored, kind, **HU))
    for keyword, value in tags.items():
        file.add_new(keyword, "SS" if value < 0 else "US", value)
    file.save_as(tmp_path / "a.dcm")
    np.testing.assert_array_equal(read_image(tmp_path / "a.dcm").volume, expected)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless])
@pytest.mark.parametrize(
    ("stored", "tags", "expected"),
    [(VOXELS, {}, VOXELS), (VOXELS, HU, VOXELS - 1024), (4095 - VOXELS, INVERTED, VOXELS)],
)
def test_compressed_pixels_need_no_extra(tmp_path, monkeypatch, syntax, stored, tags, expected):
    file = pydicom.dcmread(one_file(tmp_path / "a.dcm", stored.repeat(4, 0).repeat(4, 1), **tags))
    file.compress(syntax)
    file.save_as(tmp_path / "a.dcm")
    monkeypatch.delattr(pydicom.Dataset, "pixel_array")  # which would use the decoder that highdicom brings
    np.testing.assert_array_equal(read_scan(tmp_path / "a.dcm").volume[::4, ::4], expected)


@pytest.mark.parametrize("form", ["implicit", "explicit", "with meta"])
def test_files_without_a_preamble_are_a_case(tmp_path, form):
    save_dicom(tmp_path / "a", VOXELS, AFFINE)
    for file in save_dicom(tmp_path / "b", VOXELS, AFFINE).iterdir():
        if form == "with meta":
            file.write_bytes(file.read_bytes()[132:])
        else:
            pydicom.Dataset(pydicom.dcmread(file)).save_as(file, implicit_vr=form == "implicit", little_endian=True)
    (tmp_path / "b/LOCKFILE").touch()
    (tmp_path / "b/VERSION").write_text("2")
    assert [assert_is_the_volume(case.image).modality for case in find_inputs(tmp_path)] == ["CT", "CT"]


@pytest.mark.parametrize("strays", [1, 3])
def test_scouts_and_structure_sets_above_a_volume_are_no_case(tmp_path, strays):
    for patient, offset in (("p1", 0), ("p2", 1)):
        folder = save_dicom(tmp_path / patient, VOXELS[..., :strays], AFFINE, StudyInstanceUID="1.2")
        save_dicom(folder / "ct", VOXELS + offset, AFFINE, StudyInstanceUID="1.2")
    (structures,) = item(SOPClassUID=uid.RTStructureSetStorage, Modality="RTSTRUCT")
    for folder in (tmp_path, tmp_path / "p1"):
        structures.save_as(folder / "RS.dcm", implicit_vr=True, little_endian=True)
    assert [case.name for case in find_inputs(tmp_path)] == ["p1", "p2"]
    assert "IM0000" in assert_is_the_volume(tmp_path / "p1").warning
    assert_is_the_volume(*(case.image for case in find_inputs(tmp_path / "p1")))
    before = content_digest(tmp_path / "p2")
    shutil.rmtree(tmp_path / "p2/ct")
    assert before != content_digest(tmp_path / "p2")


def test_a_series_keeps_its_digest_when_a_small_file_is_saved_below_it(tmp_path):
    before = content_digest(save_dicom(tmp_path, VOXELS, AFFINE))
    one_file(tmp_path / "seg/1.dcm", VOXELS, Modality="SEG")
    assert content_digest(tmp_path) == before
    assert assert_is_the_volume(*(case.image for case in find_inputs(tmp_path))).warning is None


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]},
        {"PixelSpacing": [4, 4]},
        {"ImagePositionPatient": None},
        {"ImageType": ["DERIVED", "SECONDARY", "MIP"]},
        {"ImageType": ["DERIVED", "SECONDARY"], "ImagePositionPatient": [0, 0, 200]},
    ],
)
def test_an_image_that_is_not_of_the_stack_is_left_out_by_name(tmp_path, tags):
    save_dicom(tmp_path, VOXELS, AFFINE, SeriesInstanceUID="1.2")
    save_dicom(tmp_path, VOXELS[..., :1] + 9, AFFINE, seed=1, SeriesInstanceUID="1.2", **tags)
    assert "IM1000" in assert_is_the_volume(tmp_path).warning


def test_a_localiser_of_many_images_is_no_rival(tmp_path):
    save_dicom(tmp_path, VOXELS, AFFINE)
    save_dicom(tmp_path, VOXELS + 1, AFFINE, seed=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    assert assert_is_the_volume(tmp_path).warning is None


def test_slices_that_were_exported_twice_count_once(tmp_path):
    save_dicom(tmp_path / "a", VOXELS, AFFINE, SeriesInstanceUID="1.2")
    save_dicom(tmp_path / "a", VOXELS, AFFINE, seed=1, SeriesInstanceUID="1.2")
    shutil.copy(tmp_path / "a/IM0002", tmp_path / "a/IM0002 (copy)")
    assert_is_the_volume(tmp_path / "a")
    file = one_file(tmp_path / "b/a.dcm", VOXELS, **OCT, **shared(PixelSpacing=[2, 1], SliceThickness=3))
    shutil.copy(file, tmp_path / "b/b.dcm")
    assert_is_the_volume(tmp_path / "b")


def test_no_case_is_dropped_without_its_name(tmp_path, caplog):
    images = tmp_path / "images"
    save_dicom(images / "a", VOXELS, AFFINE)
    one_file(images / "b.dcm", VOXELS)
    save(images / "nested/c.nii", VOXELS * 1.0)
    save_dicom(images / "deep/1/2/3/4", VOXELS, AFFINE)
    (images / "d.mgz").touch()
    (images / "notes.txt").touch()
    (images / "unfetched").symlink_to(tmp_path / "nowhere")
    assert [case.name for case in find_domains(tmp_path)[0].cases] == ["a", "b"]
    assert all(name in caplog.text for name in ("nested", "deep", "d.mgz", "unfetched"))
    assert "notes" not in caplog.text
