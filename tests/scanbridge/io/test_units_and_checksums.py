"""What ITK ignores in an NRRD or a MetaImage: the unit of length, and the checksum of packed voxels."""

import gzip
import zlib

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import save_itk

from scanbridge.common.errors import UserError
from scanbridge.io.reading import read_label, read_scan
from scanbridge.io.writing import write_like

VOXELS = np.random.default_rng(0).integers(0, 5, (16, 15, 6)).astype(np.int16)
RAW = VOXELS.astype("<i2").tobytes("F")
NRRD = ["NRRD0005", "type: short", "endian: little", "encoding: raw", "dimension: 3", "sizes: 16 15 6"]
PLACED = ["space: RAS", "space directions: (1,0,0) (0,2,0) (0,0,3)", "space origin: (7,8,9)"]
META = ["NDims = 3", "DimSize = 16 15 6", "ElementType = MET_SHORT", "ElementSpacing = 1 2 3", "Offset = 7 8 9"]
LOCAL = "ElementDataFile = LOCAL"


def written(path, lines, content=RAW):
    path.write_bytes("\n".join([*lines, *[""] * path.name.endswith("nrrd"), ""]).encode() + content)
    return path


def in_units(*units):
    return [*NRRD, *PLACED, "space units: " + " ".join(f'"{unit}"' for unit in (units * 3)[:3])]


SCANS = [
    ("a.nrrd", in_units("cm"), [10, 20, 30]),
    ("a.nrrd", in_units("m"), [1000, 2000, 3000]),
    ("a.nrrd", in_units("µm", "microns", "mm"), [0.001, 0.002, 3]),
    ("a.nrrd", in_units("Centimeters", "inch", "millimetre"), [10, 50.8, 3]),
    ("a.seg.nrrd", in_units("cm"), [10, 20, 30]),
    ("a.nrrd", [*NRRD, "spacings: 1 2 3", 'units: "" "cm" "cm"'], [1, 20, 30]),
    ("a.nrrd", [*NRRD, "space: RAS", "spacings: 1 2 3", 'space units: "cm" "cm" "cm"'], [10, 20, 30]),
    (
        "a.nrrd",
        [*NRRD[:4], "dimension: 4", "sizes: 1 16 15 6", "spacings: nan 1 2 3", 'units: "s" "cm" "cm" "cm"'],
        [10, 20, 30],
    ),
    ("a.mha", [*META, "DistanceUnits = cm", LOCAL], [10, 20, 30]),
    ("a.mha", [*META, "DistanceUnits = um", LOCAL], [0.001, 0.002, 0.003]),
    ("a.mha", [*META, "DistanceUnits = ?", LOCAL], [1, 2, 3]),
]


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".seg.nrrd", ".mha", ".mhd", ".nii.gz"])
@pytest.mark.parametrize(("name", "lines", "spacing"), SCANS)
def test_a_mask_has_its_scans_size_in_any_format(tmp_path, name, lines, spacing, suffix):
    scan = read_scan(path := written(tmp_path / name, lines))
    np.testing.assert_allclose(scan.spacing, spacing)
    write_like(scan, path, tmp_path / f"mask{suffix}")
    mask = read_label(tmp_path / f"mask{suffix}")
    np.testing.assert_allclose(mask.affine, scan.affine, rtol=1e-6)
    np.testing.assert_array_equal(mask.volume, VOXELS)


@pytest.mark.parametrize(
    ("name", "lines"), [("a.nrrd", in_units("cm", "um")), ("a.mha", [*META, "DistanceUnits = cm", LOCAL])]
)
def test_programs_that_ignore_units_see_the_mask_on_its_scan_and_their_labels_fit(tmp_path, name, lines):
    scan = read_scan(path := written(tmp_path / name, lines))
    write_like(scan, path, tmp_path / f"mask_{name}")
    theirs, mask = sitk.ReadImage(str(path)), sitk.ReadImage(str(tmp_path / f"mask_{name}"))
    assert (mask.GetSpacing(), mask.GetOrigin()) == (theirs.GetSpacing(), theirs.GetOrigin())
    sitk.WriteImage(theirs, str(tmp_path / "theirs.nrrd"))
    np.testing.assert_allclose(read_label(tmp_path / "theirs.nrrd", scan).affine, scan.affine)


def test_a_flat_nrrd_keeps_its_unit(tmp_path):
    path = written(
        tmp_path / "a.nrrd", [*NRRD[:4], "dimension: 2", "sizes: 16 90", "spacings: 1 2", 'units: "nm" "nm"']
    )
    write_like(read_scan(path), path, tmp_path / "mask.nrrd")
    np.testing.assert_allclose(read_label(tmp_path / "mask.nrrd").spacing[:2], [1e-6, 2e-6])


def test_a_unit_that_is_no_length_gives_no_size(tmp_path):
    scan = read_scan(written(tmp_path / "a.nrrd", in_units("pixel")))
    assert not scan.has_size
    assert "in 'pixel'" in scan.warning


def refusals(path, file, start):
    """How many of 40 flipped bits are refused. A few change only padding, and must then change no voxel."""
    whole, random, count = file.read_bytes(), np.random.default_rng(0), 0
    np.testing.assert_array_equal(read_scan(path).volume, VOXELS)
    for place in random.integers(start % len(whole), len(whole), 40):
        damaged = bytearray(whole)
        damaged[place] ^= 1 << int(random.integers(8))
        file.write_bytes(damaged)
        try:
            np.testing.assert_array_equal(read_scan(path).volume, VOXELS)
        except UserError:
            count += 1
    file.write_bytes(whole[:-30])
    with pytest.raises(UserError, match="damaged or cut short"):
        read_scan(path)
    return count


@pytest.mark.parametrize("name", ["a.nrrd", "a.seg.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_a_flipped_bit_in_packed_voxels_is_refused(tmp_path, name):
    image = sitk.ReadImage(str(save_itk(tmp_path / "plain.nrrd", VOXELS, np.eye(4))))
    sitk.WriteImage(image, str(tmp_path / name), useCompression=True)
    data = {"a.nhdr": "a.raw.gz", "a.mhd": "a.zraw"}.get(name, name)
    assert refusals(tmp_path / name, tmp_path / data, -500) > 35


@pytest.mark.parametrize(
    ("lines", "content"),
    [
        (["endian: big"], gzip.compress(VOXELS.astype(">i2").tobytes("F"))),
        (["endian: little"], gzip.compress(RAW[:1000]) + gzip.compress(RAW[1000:])),
        (["endian: little"], gzip.compress(RAW) + b"\n"),
        (["endian: little", "line skip: 1", "byte skip: 2"], b"a line\n" + gzip.compress(b"ab" + RAW)),
    ],
    ids=["big-endian", "two streams", "a last newline", "skips"],
)
def test_so_it_is_in_an_unusual_nrrd(tmp_path, lines, content):
    path = written(tmp_path / "a.nrrd", [*NRRD[:2], "encoding: gz", *NRRD[4:], *lines], content)
    assert refusals(path, path, -400) > 35


@pytest.mark.parametrize("named", ["s%02d.z 0 5 1", "LIST\n" + "\n".join(f"s{n:02}.z" for n in range(6))])
@pytest.mark.parametrize("name", ["a.nhdr", "a.mhd"])
def test_so_it_is_in_a_file_for_each_slice(tmp_path, name, named):
    for number, plane in enumerate(VOXELS.astype("<i2").T):
        (tmp_path / f"s{number:02}.z").write_bytes((gzip if name == "a.nhdr" else zlib).compress(plane.tobytes()))
    nrrd = [*NRRD[:3], "encoding: gzip", *NRRD[4:], f"data file: {named}"]
    meta = [*META, "CompressedData = True", f"ElementDataFile = {named}"]
    assert refusals(written(tmp_path / name, nrrd if name == "a.nhdr" else meta, b""), tmp_path / "s05.z", 10) > 35
