from dataclasses import replace

import numpy as np
import pytest
import tifffile
from helpers import blob_case
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.io.formats import is_picture
from scanbridge.io.reading import read_image, read_label
from scanbridge.io.writing import write_like

IMAGE, LABEL = blob_case(np.random.default_rng(0), (12, 16, 4))
IMAGE = (IMAGE + 110).astype(np.uint16)


def appended(path, voxels):
    for page in voxels.T:
        tifffile.imwrite(path, page, append=True)


def by_pillow(path, voxels):
    first, *others = map(Image.fromarray, np.ascontiguousarray(voxels.T))
    first.save(path, save_all=True, append_images=others, compression="tiff_lzw")


def by_imagej(path, voxels):
    metadata = {"axes": "ZYX", "unit": "micron", "spacing": 3000}
    tifffile.imwrite(path, voxels.T, imagej=True, resolution=(1 / 500, 1 / 250), metadata=metadata)


@pytest.mark.parametrize(("write", "spacing"), [(appended, None), (by_pillow, None), (by_imagej, [0.5, 0.25, 3])])
def test_pages_are_the_slices_of_scans_labels_and_masks(tmp_path, write, spacing):
    write(tmp_path / "scan.tif", IMAGE)
    by_pillow(tmp_path / "label.tiff", LABEL)
    image = read_image(tmp_path / "scan.tif")
    assert not is_picture(tmp_path / "scan.tif")
    assert (image.is_picture, image.has_size) == (False, bool(spacing))
    np.testing.assert_array_equal(image.volume, IMAGE)
    np.testing.assert_allclose(image.spacing, spacing or 1)
    np.testing.assert_array_equal(read_label(tmp_path / "label.tiff", image).volume, LABEL)

    write_like(replace(image, voxels=LABEL[None] * np.uint16(300)), tmp_path / "scan.tif", tmp_path / "mask.tif")
    mask = read_label(tmp_path / "mask.tif")
    np.testing.assert_array_equal(mask.volume, LABEL * np.uint16(300))
    np.testing.assert_allclose(mask.affine, image.affine)


def test_colour_pages_are_a_mask(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)[LABEL.T])
    np.testing.assert_array_equal(read_label(tmp_path / "a.tif").volume, LABEL)


def test_channels_are_no_slices(tmp_path):
    channels = np.stack([IMAGE.T, IMAGE.T + 5], axis=1)
    tifffile.imwrite(tmp_path / "a.tif", channels, imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif", choice=None).voxels, [IMAGE, IMAGE + 5])
    tifffile.imwrite(tmp_path / "b.tif", channels[1], imagej=True, metadata={"axes": "CYX"})
    picture = read_image(tmp_path / "b.tif", choice=None)
    assert (is_picture(tmp_path / "b.tif"), picture.is_picture, picture.voxels.shape) == (True, True, (2, 12, 16, 1))


def test_time_points_unequal_pages_and_missing_pages_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "time.tif", IMAGE.T, imagej=True, metadata={"axes": "TYX"})
    appended(tmp_path / "unequal.tif", IMAGE)
    appended(tmp_path / "unequal.tif", IMAGE[:8])
    causes = {"time": "time points", "unequal": "different sizes"}
    for write in (by_imagej, by_pillow, appended):
        path = tmp_path / f"{write.__name__}.tif"
        write(path, IMAGE)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        causes[write.__name__] = "cut short"
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            read_image(tmp_path / f"{name}.tif")
