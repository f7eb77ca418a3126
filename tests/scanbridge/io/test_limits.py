import gzip
import resource
import struct
import zlib

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from helpers import finished, save_dicom
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.io.reading import read_scan


def claiming(folder, side):
    """Files of a few hundred bytes whose headers claim a cube of this side."""
    folder.mkdir()
    header = nib.Nifti1Header()
    header.set_data_shape((side,) * 3)
    header.set_data_dtype(np.float64)
    header.set_data_offset(352)
    nifti = header.binaryblock + bytes(100)
    files = {
        "a.nii": nifti,
        "b.nii.gz": gzip.compress(nifti),
        "c.nrrd": f"NRRD0004\ntype: double\ndimension: 3\nsizes: {side} {side} {side}\n"
        "endian: little\nencoding: raw\n\n0",
        "d.mha": f"NDims = 3\nDimSize = {side} {side} {side}\nElementType = MET_DOUBLE\nElementDataFile = LOCAL\n0",
    }
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    save_dicom(folder / "e", np.zeros((2, 2, 4)), np.eye(4), Rows=side, Columns=side)
    return sorted(folder.iterdir())


@pytest.mark.parametrize(("side", "cause"), [(30_000, "the limit is"), (1000, "cut short")])
def test_a_header_that_claims_too_much_is_refused(tmp_path, side, cause):
    for path in claiming(tmp_path / "scans", side):
        with pytest.raises(UserError, match=f"{path.name}.*{cause}"):
            read_scan(path)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_picture_that_claims_too_much_is_refused(tmp_path, side):
    Image.new("L", (2, 2)).save(tmp_path / "a.png")
    png = bytearray((tmp_path / "a.png").read_bytes())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    (tmp_path / "a.png").write_bytes(png)
    with pytest.raises(UserError, match="the limit of"):
        read_scan(tmp_path / "a.png")


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "suffix", [".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".png", ".jpg", ".tif", ".bmp"]
)
def test_a_file_that_is_cut_short_is_named(tmp_path, suffix, compressed):
    values = np.random.default_rng(0).integers(0, 255, (90, 90), dtype=np.uint8)
    sitk.WriteImage(sitk.GetImageFromArray(values), str(tmp_path / f"cut{suffix}"), compressed)
    largest = max(tmp_path.iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-1500])
    with pytest.raises(UserError, match=f"cut{suffix}: damaged or cut short"):
        read_scan(tmp_path / f"cut{suffix}")


@pytest.mark.slow
@pytest.mark.parametrize("side", [30_000, 1000])
def test_they_are_refused_under_a_cap_on_memory_and_time(tmp_path, side):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (90,) * 2)

    scans = claiming(tmp_path / "scans", side)
    status, output = finished("segment", "abdomen_mr_to_ct", *scans, "--out", tmp_path / "out", preexec_fn=cap)
    assert status == 1
    assert "5 of 5 scans failed" in output
    assert "memory" not in output.replace(str(tmp_path), "")
