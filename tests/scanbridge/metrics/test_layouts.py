"""Large masks are worked on in the order of their memory, which must change no result."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

from scanbridge.io.scan import Scan
from scanbridge.metrics.scores import score_case


@pytest.mark.parametrize("axes", list(itertools.permutations(range(3))))
def test_scores_and_ties_do_not_depend_on_the_layout(axes):
    pred, truth = np.zeros((2, 8, 7, 9), np.uint8)
    pred[1, 3, 6] = pred[6, 3, 1] = truth[2, 5, 6] = 1
    pred, affine = pred.transpose(axes).copy().transpose(np.argsort(axes)), np.diag([3.0, 2, 7, 1])
    structures = [SimpleNamespace(name="organ")]
    labelling = SimpleNamespace(read=lambda *_: Scan.of_volume(truth, affine), structures=structures, unlabelled=())
    item = {"label": "file", "labelling": labelling, "data": "a", "case": "b", "labels_trained_on": False}
    _, largest = score_case(Scan.of_volume(pred, affine), item)
    assert largest["asd_mm"] == pytest.approx(5)  # 3 mm along x and 4 along y
