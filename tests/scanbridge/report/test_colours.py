from itertools import combinations

import numpy as np
from PIL import ImageColor
from skimage.color import rgb2lab

from scanbridge.report.colours import USUAL, structure_colours


def least_distance(colours):
    places = [rgb2lab(np.array(ImageColor.getrgb(colour)) / 255) for colour in colours]
    return min(np.linalg.norm(first - second) for first, second in combinations(places, 2))


def test_a_colour_follows_the_name_and_not_the_channel_or_the_spelling():
    first = structure_colours(["liver", "left kidney"])
    second = structure_colours(["spleen", "Kidney_L", "Liver"])
    assert first["liver"] == second["Liver"] == "#ff8c1a"
    assert first["left kidney"] == second["Kidney_L"] == "#2f8cff"
    assert structure_colours(["thymus"])["thymus"] == structure_colours(["THYMUS"])["THYMUS"]


def test_the_usual_colours_never_give_way_to_each_other():
    names = [names[0] for names in USUAL.values()]
    assert list(structure_colours(names).values()) == list(USUAL)


def test_the_structures_of_one_model_are_told_apart_in_any_order():
    names = ["liver", "left atrium", *(f"rib {number}" for number in range(12))]  # the first two are usually orange
    colours = structure_colours(names)
    assert least_distance(colours.values()) >= 30
    assert structure_colours(names[::-1]) == colours
    assert len(set(structure_colours([f"part {number}" for number in range(255)]).values())) == 255
