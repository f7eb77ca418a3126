import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import save
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.io.formats import content_digest
from scanbridge.io.reading import read_image, read_label, read_scan
from scanbridge.io.scan import Scan
from scanbridge.io.writing import output_path, write_like

AFFINE = np.array([[0, -2, 0, 10], [1.5, 0, 0, -20], [0, 0, 3, 5], [0, 0, 0, 1.0]])
VOXELS = np.arange(4 * 5 * 6, dtype=np.int16).reshape(4, 5, 6)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd"])
def test_formats_agree_and_results_keep_them(tmp_path, suffix):
    path = tmp_path / f"scan.v2{suffix}"
    sitk.WriteImage(sitk.ReadImage(str(save(tmp_path / "source.nii", VOXELS, affine=AFFINE))), str(path))
    scan = read_scan(path)
    np.testing.assert_array_equal(scan.volume, VOXELS)
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-5)

    result = output_path(tmp_path / "out", "scan.v2", path)
    write_like(Scan.of_volume((VOXELS % 3).astype(np.uint8), scan.affine), path, result)
    assert result.name == path.name
    np.testing.assert_array_equal(read_scan(result).volume, VOXELS % 3)
    np.testing.assert_allclose(read_scan(result).affine, AFFINE, atol=1e-5)


def test_metres_become_millimetres(tmp_path):
    image = nib.Nifti1Image(VOXELS, np.diag([0.001, 0.002, 0.003, 1]))
    image.header.set_xyzt_units("meter")
    nib.save(image, tmp_path / "a.nii")
    np.testing.assert_allclose(read_scan(tmp_path / "a.nii").spacing, [1, 2, 3], rtol=1e-6)


def test_voxels_without_a_value_become_air(tmp_path):
    values = VOXELS.astype(np.float32) + 5
    values[3, 3, 3] = np.nan
    assert read_image(save(tmp_path / "a.nii", values)).volume[3, 3, 3] == 5


def test_a_label_in_another_axis_order_is_brought_to_the_image(tmp_path):
    nib.save(nib.as_closest_canonical(nib.Nifti1Image(VOXELS, AFFINE)), tmp_path / "label.nii")
    np.testing.assert_array_equal(read_label(tmp_path / "label.nii", Scan.of_volume(VOXELS, AFFINE)).volume, VOXELS)


def test_a_shifted_label_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"3\.0 voxels away"):
        read_label(
            save(tmp_path / "label.nii", VOXELS), Scan.of_volume(VOXELS, nib.affines.from_matvec(np.eye(3), [3, 0, 0]))
        )


def test_a_truncated_file_is_named(tmp_path):
    path = save(tmp_path / "cut.nii.gz", np.random.default_rng(0).random((20, 20, 20)))
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"cut\.nii\.gz: damaged"):
        read_scan(path)


def test_a_detached_header_is_known_by_its_voxels_too(tmp_path):
    digests = set()
    for folder, values in (("a", VOXELS), ("b", VOXELS + 1)):
        (tmp_path / folder).mkdir()
        sitk.WriteImage(sitk.GetImageFromArray(values), str(tmp_path / folder / "oct.mhd"))
        digests.add(content_digest(tmp_path / folder / "oct.mhd"))
    assert len(digests) == 2


@pytest.mark.parametrize(
    ("name", "shape", "spacing"),
    [
        ("nifti/anatomical.nii", (33, 41, 25), (2, 2, 2)),
        ("nifti/patient071_frame01.nii.gz", (192, 256, 10), (1.5625, 1.5625, 10)),
        ("nrrd/BallBinary30x30x30.nhdr", (30, 30, 30), (1, 1, 1)),
        ("dicom/ct_siemens_no_extension", (512, 512, 20), (0.9766, 0.9766, 2)),
        ("dicom/mr_philips_enhanced_multiframe", (256, 256, 8), (1, 1, 1.2)),
    ],
)
def test_real_files(real_data, name, shape, spacing):
    scan = read_image(real_data / "formats" / name)
    assert scan.volume.shape == shape
    np.testing.assert_allclose(scan.spacing, spacing, atol=1e-3)


@pytest.mark.parametrize("name", ["example4d.nii.gz", "example_nifti2.nii.gz"])
def test_real_files_with_two_time_points_are_refused(real_data, name):
    with pytest.raises(UserError, match=r"2 time points.*Save the one"):
        read_scan(real_data / "formats/nifti" / name)


@pytest.mark.parametrize("name", ["nifti/reoriented_anat_moved.nii", "nrrd/breast1_image.nrrd", "dicom/mr_siemens"])
def test_real_files_lie_where_itk_puts_them(real_data, name):
    path = real_data / "formats" / name
    theirs = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(path)) if path.is_dir() else str(path))
    scan = read_scan(path)
    np.testing.assert_array_equal(np.nan_to_num(scan.volume), sitk.GetArrayFromImage(theirs).T)
    ours = nib.affines.apply_affine(scan.affine, (5, 9, 3)) * (-1, -1, 1)
    np.testing.assert_allclose(ours, theirs.TransformIndexToPhysicalPoint((5, 9, 3)), atol=1e-2)


@pytest.mark.parametrize(("sform", "qform"), [(AFFINE, None), (None, AFFINE), (AFFINE, np.diag([-1.5, 2, 3, 1]))])
def test_the_sform_counts_and_else_the_qform(tmp_path, sform, qform):
    image = nib.Nifti1Image(VOXELS, None)
    image.set_qform(qform, code=int(qform is not None))
    image.set_sform(sform, code=int(sform is not None))
    nib.save(image, tmp_path / "a.nii")
    scan = read_scan(tmp_path / "a.nii")
    np.testing.assert_allclose(scan.affine, AFFINE, atol=1e-5)
    assert ("contradicts" in (scan.warning or "")) == (sform is not None and qform is not None)

    write_like(scan, tmp_path / "a.nii", tmp_path / "mask.nii")
    mask, original = (nib.load(tmp_path / name) for name in ("mask.nii", "a.nii"))
    np.testing.assert_array_equal([mask.get_qform(), mask.get_sform()], [original.get_qform(), original.get_sform()])


def test_float_labels_are_whole_or_refused(tmp_path):
    np.testing.assert_array_equal(read_label(save(tmp_path / "a.nii", VOXELS - 1e-4)).volume, VOXELS)
    with pytest.raises(UserError, match="fractions"):
        read_label(save(tmp_path / "b.nii", VOXELS / 2))


@pytest.mark.parametrize("suffix", [".NII", ".NII.GZ", ".Nii.gz", ".NRRD", ".MHA", ".MHD", ".nhdr", ".mhd"])
@pytest.mark.parametrize("case", ["Müller 1.2", "%y"])
def test_capitals_and_odd_names_are_read_and_written(tmp_path, case, suffix):
    plain, path = tmp_path / f"plain{suffix.lower()}", tmp_path / f"{case}{suffix}"
    sitk.WriteImage(sitk.ReadImage(str(save(tmp_path / "source.nii", VOXELS, affine=AFFINE))), str(plain))
    plain.rename(path)
    result = output_path(tmp_path / "out", case, path)
    write_like(read_scan(path), path, result)
    assert result.name == case + suffix.lower()
    np.testing.assert_array_equal(read_scan(result).volume, VOXELS)
    np.testing.assert_allclose(read_scan(result).affine, AFFINE, atol=1e-5)


GREY = np.arange(12, dtype=np.uint8).reshape(3, 4) * 20


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
def test_16_bit_rgb_and_palette_pictures(tmp_path, suffix):
    palette = Image.fromarray(GREY // 20, "P")
    palette.putpalette(np.repeat(GREY.ravel(), 3).tolist())
    deep = GREY.astype(np.uint16) * 257
    kinds = {"deep": (Image.fromarray(deep), deep), "rgb": (Image.fromarray(GREY).convert("RGB"), GREY)}
    for name, (picture, values) in (kinds | {"palette": (palette, GREY)}).items():
        picture.save(tmp_path / f"{name}{suffix}")
        np.testing.assert_array_equal(read_image(tmp_path / f"{name}{suffix}").volume[..., 0].T, values)
    np.testing.assert_array_equal(read_label(tmp_path / f"palette{suffix}").volume[..., 0].T, GREY // 20)
