import numpy as np
from PIL import Image

from retouch_mdt.artefacts import artefacts, filled, find_marks, saturated_border


def bscan(random):
    image = random.uniform(0.05, 0.2, (200, 300)).astype(np.float32)
    top = random.integers(40, 90)
    image[top : top + 30] += 0.4
    image[top + 25 : top + 28] = 1  # a saturated layer that reaches both edges
    return image


def test_a_border_is_found_and_filled_but_bright_tissue_is_not():
    image = bscan(np.random.default_rng(0))
    rows, columns = np.indices(image.shape)
    wedge = rows > 190 - columns / 10
    image[wedge] = 1
    np.testing.assert_array_equal(saturated_border(image), wedge)
    clean = filled(image, artefacts(image))
    assert clean[wedge].max() <= 0.2
    np.testing.assert_array_equal(clean[:140], image[:140])


def test_strong_speckle_is_no_mark():
    random = np.random.default_rng(0)
    assert find_marks([bscan(random).clip(max=0.4) * random.gamma(3, 1 / 3, (200, 300)) for _ in range(10)]) == []


def test_a_recurring_mark_is_found_and_anatomy_is_not():
    random = np.random.default_rng(0)
    images = [bscan(random) for _ in range(10)]
    assert find_marks(images) == []
    mark = np.zeros((200, 300), dtype=bool)
    mark[150, 40:80] = mark[150:180, 40] = True
    marked = [np.where(mark, 0.7, image) for image in images]
    mask = artefacts(marked[0], find_marks(marked))
    assert mask[mark].all()
    assert mask.mean() < 0.05


def test_tissue_in_a_marks_box_is_kept():
    image, box = bscan(np.random.default_rng(0)).clip(max=0.6), [(0.1, 0.1, 0.9, 0.4)]
    assert not artefacts(image, box).any()
    marked = image.copy()
    marked[30:170, 60] = 1
    clean = filled(marked, artefacts(marked, box))
    assert np.abs(clean - image)[30:170, 60].mean() < 0.08
    np.testing.assert_array_equal(clean[:, 64:], image[:, 64:])


def test_the_real_icon_is_found_and_nothing_else(real_data):
    def marks(vendor):
        files = sorted((real_data / "oct" / vendor / "imagesTr").iterdir())[::6]
        return find_marks([np.asarray(Image.open(file).convert("L")) / np.float32(255) for file in files])

    ((top, left, bottom, right),) = marks("cirrus")
    assert 0.7 < top < 0.8
    assert (left, bottom) == (0, 1)
    assert 0.14 < right < 0.22
    assert marks("spectralis") == []
