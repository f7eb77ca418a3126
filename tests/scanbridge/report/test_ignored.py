import numpy as np

from scanbridge.io.scan import Scan
from scanbridge.report.comparison import LABELS, case_panels
from scanbridge.report.pictures import HATCH_GREY, paint
from scanbridge.report.views import View


def test_ignored_pixels_are_hatched_and_get_no_structures_colour():
    mask = np.zeros((12, 12), np.int16)
    mask[:4], mask[8:] = -1, 1
    picture = np.asarray(paint(np.zeros((1, 12, 12)), (0, 1), (12, 12), mask, ["#ff0000"]))
    assert {tuple(pixel) for pixel in picture[:4].reshape(-1, 3)} == {(0, 0, 0), (HATCH_GREY,) * 3}
    assert not picture[4:8].any()
    assert picture[8:, :, 0].all()


def test_the_report_shows_a_slice_that_was_drawn():
    labels, mask = np.full((9, 12, 12), -1, np.int16), np.ones((9, 12, 12), np.uint8)
    labels[6] = 0
    labels[6, 4:8, 4:8] = 1
    view = View("", Scan(np.zeros((1, 9, 12, 12)), np.eye(4)), {"Model": mask, LABELS: labels}, [(0, 1)], (1, 1))
    (row,) = case_panels([view], ["#ff0000"], ["grey"])
    assert list(row) == ["Scan", "Model", LABELS]  # any other slice's caption would say that it is hatched
