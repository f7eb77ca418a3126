import numpy as np
import pydicom
import pytest
from helpers import save, save_dicom
from PIL import Image

from scanbridge.common.errors import UserError
from scanbridge.data.labels.maps import values_in
from scanbridge.io.reading import read_image, read_label

LABEL = np.zeros((16, 16, 5), np.uint8)
LABEL[2:7, 4:14, :2], LABEL[9:12, 1:4, 1:4] = 1, 2
IMAGE = 100.0 * LABEL + np.random.default_rng(0).integers(0, 9, LABEL.shape)
AFFINE = np.diag([-1.0, -1, 2, 1])
UP, DOWN, MIXED = [1, 2, 3, 4, 5], [5, 4, 3, 2, 1], [3, 1, 5, 2, 4]


def series(folder, files, instances, origins=None):
    """Each slice gets these numbers in its file's name and in its header."""
    for path in list(save_dicom(folder, IMAGE, AFFINE, origins).iterdir()):
        file = pydicom.dcmread(path)
        index = -2000 - int(file.RescaleIntercept)
        file.InstanceNumber, file.SOPInstanceUID = instances[index], f"1.2.{MIXED[index]}.{index}"
        file.save_as(folder / f"IMG-7-{files[index]:03}.dcm")
        path.unlink()
    return read_image(folder)


def pictures(folder, names, label=LABEL):
    folder.mkdir()
    for index, name in enumerate(names):
        if name:
            Image.fromarray(label[..., index].T).save(folder / f"{name}.png")
    return folder


@pytest.mark.parametrize(
    ("files", "instances", "names"),
    [
        (MIXED, DOWN, [f"IMG-7-{n:03}" for n in MIXED[:4]]),
        (MIXED, DOWN, [f"IMG-7-{n:03}_mask" for n in MIXED]),
        (MIXED, DOWN, [f"gt_IMG-7-{n:03}.dcm" for n in MIXED]),
        (MIXED, DOWN, [f"1.2.{n}.{index}" for index, n in enumerate(MIXED)]),
        (DOWN, DOWN, [f"mask_{n}" for n in DOWN[:4]]),
        ([n + 70 for n in MIXED], DOWN, [f"mask_{n}" for n in DOWN]),
        (UP, UP, [f"p2_{n}" for n in range(5)]),
        (UP, UP, [f"{n}" for n in range(8, 13)]),
    ],
)
def test_pictures_find_their_slices_by_name_or_number(tmp_path, files, instances, names):
    image, folder = series(tmp_path / "ct", files, instances), pictures(tmp_path / "masks", names)
    np.testing.assert_array_equal(read_label(folder, image).volume, LABEL)


@pytest.mark.parametrize(
    ("files", "instances", "numbers"),
    [(DOWN, DOWN, range(5)), (UP, DOWN, UP), (MIXED, UP, range(5)), (UP, UP, range(4)), (UP, UP, "abcde")],
)
def test_an_order_that_could_be_wrong_is_refused(tmp_path, files, instances, numbers):
    image, folder = series(tmp_path / "ct", files, instances), pictures(tmp_path / "masks", [f"m{n}" for n in numbers])
    with pytest.raises(UserError, match=r"not certain .* as in IMG-7-00\d\.png"):
        read_label(folder, image)


def test_pictures_follow_tilted_slices(tmp_path):
    image = series(tmp_path / "ct", UP, UP, [np.array([0, n, 2 * n]) for n in range(5)])
    label = read_label(pictures(tmp_path / "masks", UP), image)
    np.testing.assert_array_equal(label.volume, image.volume // 100)


def test_each_folder_has_its_own_values(tmp_path):
    assert values_in(pictures(tmp_path / "a", UP)) == (1, 2)
    assert values_in(pictures(tmp_path / "b", UP, 3 * LABEL)) == (3, 6)


def test_pictures_of_a_volume_are_refused_if_they_are_turned_or_reversed(tmp_path):
    image = read_image(save(tmp_path / "ct.nii", IMAGE))
    np.testing.assert_array_equal(read_label(pictures(tmp_path / "masks", UP), image).volume, LABEL)
    for number, label in enumerate([LABEL.swapaxes(0, 1), LABEL[:, ::-1], LABEL[..., ::-1]]):
        with pytest.raises(UserError, match="mirrored, turned or in reverse"):
            read_label(pictures(tmp_path / str(number), UP, label), image)
