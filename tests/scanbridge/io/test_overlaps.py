import itertools

import numpy as np
import pytest

from scanbridge.io.overlaps import merged

MASKS = {"body": "########", "organ": ".#####..", "tumour": "..##....", "vessel": "...####.", "absent": "........"}


@pytest.mark.parametrize("names", list(itertools.permutations(MASKS))[::17])
def test_the_smaller_structure_wins_in_any_order(names):
    voxels = merged(np.array(list(MASKS[name])) == "#" for name in names)
    assert "".join(names[value - 1][0] for value in voxels) == "bottvvvb"


def test_of_two_equal_structures_the_earlier_wins():
    assert merged(np.array([[1, 1, 0, 0], [0, 1, 1, 0]], bool)).tolist() == [1, 1, 2, 0]
