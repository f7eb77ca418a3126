import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image

from scanbridge.io.reading import read_image, read_label

GREY = np.arange(48, dtype=np.uint8).reshape(6, 8) * 5
MASK = np.zeros((6, 8), np.uint8)
MASK[1:3, 2:7] = 1
# How to store a picture so that this orientation tag shows it upright.
STORED = {1: np.copy, 2: np.fliplr, 3: np.flip, 4: np.flipud, 5: np.transpose, 6: np.rot90, 8: lambda a: np.rot90(a, 3)}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize(("kind", "bands"), [("u1", 1), ("u2", 1), ("u1", 3), ("u2", 3)])
def test_a_tiff_is_turned_as_its_tag_says(tmp_path, orientation, kind, bands):
    stored = np.dstack([STORED[orientation](GREY).astype(kind)] * bands).squeeze()
    tifffile.imwrite(tmp_path / "a.tif", stored, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif").volume[..., 0].T, GREY)


@pytest.mark.parametrize(("name", "bands"), [("a.png", 2), ("a.png", 3), ("a.png", 4), ("a.tif", 3), ("a.tif", 4)])
def test_16_bit_colour_keeps_all_its_bits(tmp_path, name, bands):
    def written(values):
        planes = [values, np.full_like(values, 65535)] if bands == 2 else [values] * 3 + [np.full_like(values, 65535)]
        sitk.WriteImage(sitk.GetImageFromArray(np.dstack(planes[:bands]), isVector=True), str(tmp_path / name), True)
        return tmp_path / name

    deep = GREY.astype(np.uint16) * 17
    np.testing.assert_array_equal(read_image(written(deep)).volume[..., 0].T, deep)
    np.testing.assert_array_equal(read_label(written(MASK.astype(np.uint16))).volume[..., 0].T, MASK)


@pytest.mark.parametrize(
    ("bands", "value"),
    [
        ([0 * MASK] * 3 + [255 * MASK], 255),
        ([0 * MASK + 255] * 3 + [255 * MASK], 255),
        ([255 * MASK, 0 * MASK, 0 * MASK, 128 * MASK], 1),
        ([255 - 255 * MASK] * 3 + [255 * MASK], 255),
        ([GREY, GREY // 2, GREY, 255 * MASK], 255),
        ([0 * MASK, MASK], 1),
        ([2 * MASK] * 3 + [255 * MASK], 2),
        ([255 - 253 * MASK] * 3 + [255 * MASK], 2),
        ([2 * MASK] * 3 + [0 * MASK + 255], 2),
    ],
)
def test_a_mask_is_found_in_alpha_or_in_grey(tmp_path, bands, value):
    Image.fromarray(np.dstack(bands)).save(tmp_path / "a.png")
    np.testing.assert_array_equal(read_label(tmp_path / "a.png").volume[..., 0].T, MASK * value)
