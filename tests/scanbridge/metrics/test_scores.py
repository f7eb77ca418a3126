import csv

import numpy as np
import pytest
from medpy.metric import binary
from scipy import ndimage

from scanbridge.common.masks import largest_component
from scanbridge.metrics.scores import score_structure
from scanbridge.metrics.tables import summarise, write_tables

CUBE = np.pad(np.ones((3, 3, 3), dtype=bool), 2)
EMPTY = np.zeros_like(CUBE)


@pytest.mark.parametrize("seed", range(6))
def test_scores_match_medpy(seed):
    random = np.random.default_rng(seed)
    pred, truth = (ndimage.gaussian_filter(random.normal(size=(24, 20, 16)), 2) > 0.04 for _ in range(2))
    spacing = random.uniform(0.5, 4, 3)

    def symmetric_asd(voxel):
        return (binary.asd(pred, truth, voxel) + binary.asd(truth, pred, voxel)) / 2

    assert score_structure(pred, truth, spacing) == pytest.approx(
        {
            "status": "found",
            "dice": 100 * binary.dc(pred, truth),
            "asd_voxels": symmetric_asd(None),
            "asd_mm": symmetric_asd(spacing),
            "hd95_mm": binary.hd95(pred, truth, spacing),
        }
    )


@pytest.mark.parametrize(
    ("pred", "truth", "status", "dice"),
    [(EMPTY, CUBE, "missed", 0), (CUBE, EMPTY, "spurious", 0), (EMPTY, EMPTY, "absent", None)],
)
def test_an_empty_mask_is_never_a_good_score(pred, truth, status, dice):
    distances = {"asd_voxels": None, "asd_mm": None, "hd95_mm": None}
    assert score_structure(pred, truth, np.ones(3)) == {"status": status, "dice": dice} | distances


def rows(name="organ"):
    cases = {"a": (CUBE, CUBE), "b": (EMPTY, CUBE), "c": (EMPTY, EMPTY)}
    return [
        {"data": "ct", "case": case, "structure": name, "components": components} | score_structure(*masks, np.ones(3))
        for case, masks in cases.items()
        for components in ("all", "largest")
    ]


def test_a_miss_lowers_mean_dice_and_voids_mean_distance():
    figures = summarise(rows(), ())["ct"]["all"]["mean"]
    assert (figures["cases"], figures["missed"], figures["dice"]) == (2, 1, {"mean": 50, "sd": 50})
    assert figures["asd_mm"] == {"mean": None, "sd": None}


def test_names_are_not_formulas_in_tables(tmp_path):
    write_tables(tmp_path, rows("=1+1"), ())
    with (tmp_path / "cases.csv").open() as stream:
        assert next(csv.DictReader(stream))["structure"] == "'=1+1"


def test_components_are_three_dimensional():
    mask = np.zeros((5, 5, 5), dtype=bool)
    mask[:3, 0, 0] = mask[4, 3:, 4] = True
    assert np.argwhere(largest_component(mask)).tolist() == [[0, 0, 0], [1, 0, 0], [2, 0, 0]]
