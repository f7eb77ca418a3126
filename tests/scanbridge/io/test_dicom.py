import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import find_inputs, save, save_dicom
from scipy import ndimage
from scipy.spatial.transform import Rotation

from scanbridge.common.errors import UserError
from scanbridge.io.dicom.volume import patient_id
from scanbridge.io.reading import read_label, read_scan
from scanbridge.io.writing import write_like

VOXELS = np.arange(6 * 5 * 7).reshape(6, 5, 7)
AFFINE = np.diag([-1.0, -2.0, 3.0, 1.0])
SLOPE = np.array([3.0, -2.0, 5.0])  # a brightness that is linear in space survives linear interpolation


@pytest.mark.parametrize("seed", range(12))
def test_tilted_uneven_and_oblique_slices_keep_their_places(tmp_path, seed):
    random = np.random.default_rng(seed)
    turn = Rotation.random(random_state=seed).as_matrix()
    affine = nib.affines.from_matvec(turn * random.uniform(0.7, 2, 3), random.uniform(-50, 50, 3))
    depths = np.cumsum(random.choice([2, 3, 5], 7) if seed % 2 else np.full(7, 3))
    along = turn @ (0, np.tan(np.radians(random.uniform(-25, 25))) * (seed % 4 > 1), random.choice([-1, 1]))
    origins = affine[:3, 3] + np.outer(depths, along)
    pixels = np.moveaxis(np.indices((24, 30)), 0, -1) @ affine[:3, :2].T
    save_dicom(tmp_path / "series", (pixels[:, :, None] + origins) @ SLOPE, affine, origins, seed)

    scan = read_scan(tmp_path / "series")
    directions = scan.affine[:3, :3] / scan.spacing
    np.testing.assert_allclose(directions.T @ directions, np.eye(3), atol=1e-4)
    for origin in origins[[0, -1]]:  # nothing is cut off
        for corner in nib.affines.apply_affine(np.linalg.inv(scan.affine), pixels[[0, -1], [0, -1]] + origin):
            assert np.all((corner > -0.02) & (corner < np.array(scan.volume.shape) - 0.98))
    middles = nib.affines.apply_affine(np.linalg.inv(scan.affine), pixels[12, 15] + np.linspace(*origins[[0, -1]], 9))
    indices = middles.round().astype(int)
    expected = nib.affines.apply_affine(scan.affine, indices) @ SLOPE
    np.testing.assert_allclose(scan.volume[tuple(indices.T)], expected, atol=1.1)


@pytest.mark.parametrize(
    ("name", "shape", "step"), [("gantry_tilt", (512, 521, 4), 4.851), ("uneven_slice_spacing", (512, 512, 5), 5)]
)
def test_real_slices_are_found_at_their_own_positions(real_data, tmp_path, name, shape, step):
    folder = real_data / "formats/dicom" / name
    scan = read_scan(folder)
    assert (scan.volume.shape, scan.spacing[2]) == (shape, pytest.approx(step, abs=1e-3))
    write_like(scan, folder, tmp_path / "copy.nii.gz")
    volume = sitk.ReadImage(str(tmp_path / "copy.nii.gz"), sitk.sitkFloat32)  # which refuses a shear
    for file in folder.iterdir():
        original = sitk.ReadImage(str(file))
        found, own = (
            ndimage.gaussian_filter(sitk.GetArrayFromImage(image)[0].astype(float), 2)[20:-20, 20:-20]
            for image in (sitk.Resample(volume, original), original)
        )
        assert np.abs(found - own).mean() < 2


def test_a_label_drawn_on_tilted_slices_follows_its_image(tmp_path):
    tilted = AFFINE + np.outer([0, 2, 0, 0], [0, 0, 1, 0])
    image = read_scan(save_dicom(tmp_path / "series", VOXELS, tilted))
    assert image.volume.shape == (6, 11, 7)
    np.testing.assert_array_equal(
        read_label(save(tmp_path / "l.nii", VOXELS * 1.0, affine=tilted), image).volume, image.volume
    )


def test_a_localiser_is_left_out_and_two_volumes_need_a_choice(tmp_path):
    save_dicom(tmp_path, VOXELS, AFFINE)
    save_dicom(tmp_path, VOXELS[..., :2] + 1, AFFINE, seed=1)
    (tmp_path / "Thumbs.db").write_bytes(b"x" * 200)
    (tmp_path / "._IM0000").write_bytes(b"x")
    np.testing.assert_array_equal(read_scan(tmp_path).volume, VOXELS)
    np.testing.assert_allclose(read_scan(tmp_path).affine, AFFINE)

    save_dicom(tmp_path, VOXELS + 2, AFFINE, seed=2)
    with pytest.raises(UserError, match=r"2 DICOM series.*IM0000 \(7 slices\), IM2000"):
        read_scan(tmp_path)
    (case,) = find_inputs(sorted(tmp_path.glob("IM2*")))
    np.testing.assert_array_equal(read_scan(case.image).volume, VOXELS + 2)


def test_no_scan_in_a_folder_is_passed_over(tmp_path):
    save_dicom(tmp_path, VOXELS[..., :1], AFFINE)
    save_dicom(tmp_path / "c/study/series", VOXELS, AFFINE)
    np.testing.assert_array_equal(read_scan(tmp_path / "c").volume, VOXELS)
    save(tmp_path / "a.nii", VOXELS * 1.0)
    save_dicom(tmp_path / "b", VOXELS, AFFINE)
    assert [case.name for case in find_inputs(tmp_path)] == ["a", "b", "c", "IM0000"]


def test_one_slice_has_its_thickness(tmp_path):
    scan = read_scan(save_dicom(tmp_path, VOXELS[..., :1], AFFINE, SliceThickness=3))
    np.testing.assert_allclose(scan.affine, AFFINE)


@pytest.mark.parametrize(
    ("depths", "cause"), [([0, 0, 3, 3, 6, 6, 9], "several slices at one place"), ([0, 1, 2, 9, 10, 11, 12], "missing")]
)
def test_repeated_and_missing_slices_are_refused(tmp_path, depths, cause):
    with pytest.raises(UserError, match=cause):
        read_scan(save_dicom(tmp_path, VOXELS, AFFINE, np.outer(depths, [0, 0, 1])))


@pytest.mark.parametrize("kept", [0, 150, 400, -20])
def test_a_slice_that_is_cut_short_is_named(tmp_path, kept):
    file = save_dicom(tmp_path, VOXELS, AFFINE) / "IM0003"
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(UserError, match="IM0003: damaged or cut short"):
        read_scan(tmp_path)


@pytest.mark.parametrize("name", ["mr_jpegls", "ct_siemens_no_extension"])
def test_a_compressed_slice_that_is_cut_short_is_named(real_data, tmp_path, name):
    content = min((real_data / "formats/dicom" / name).iterdir()).read_bytes()
    (tmp_path / "cut").write_bytes(content[:-5000])
    with pytest.raises(UserError, match="cut: damaged or cut short"):
        read_scan(tmp_path)


def test_frames_are_placed_by_their_own_positions(real_data, tmp_path):
    (file,) = (real_data / "formats/dicom/mr_philips_enhanced_multiframe").iterdir()
    scan, header = read_scan(file), pydicom.dcmread(file)
    for index, frame in enumerate(header.PerFrameFunctionalGroupsSequence):
        place = np.array(frame.PlanePositionSequence[0].ImagePositionPatient) * (-1, -1, 1)
        voxel = nib.affines.apply_affine(np.linalg.inv(scan.affine), place)
        np.testing.assert_allclose(voxel[:2], 0, atol=0.01)
        assert (
            np.corrcoef(scan.volume[..., round(voxel[2])].T.ravel(), header.pixel_array[index].ravel())[0, 1] > 0.9999
        )


def test_two_holes_side_by_side_do_not_hide_each_other(tmp_path):
    origins = np.outer([0, 1, 2, 3, 20, 37, 38, 39, 40], [0, 0, 1])
    with pytest.raises(UserError, match="missing"):
        read_scan(save_dicom(tmp_path, np.zeros((2, 2, 9)), AFFINE, origins))


@pytest.mark.parametrize(("stored", "expected"), [(" p7 ", "p7"), ("", None)])
def test_the_patient_of_a_folder_or_a_file(tmp_path, stored, expected):
    folder = save_dicom(tmp_path / "study/series", VOXELS, AFFINE, PatientID=stored)
    assert [patient_id(path) for path in (tmp_path, folder, folder / "IM0002")] == [expected] * 3
    assert patient_id(save(tmp_path / "a.nii", VOXELS * 1.0)) is None
