import json

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

from scanbridge.common.errors import UserError
from scanbridge.data.labels.maps import LabelMap
from scanbridge.data.labels.table import read_label_table
from scanbridge.io.pictures.mask_colours import colour_value
from scanbridge.io.reading import read_label

RED, GREEN, YELLOW, WHITE, CRIMSON = (255, 0, 0), (0, 255, 0), (255, 255, 0), (255, 255, 255), (220, 20, 60)
PALETTES = [
    [WHITE],
    [RED],
    [WHITE, (128,) * 3],
    [WHITE, (85,) * 3, (170,) * 3],
    [RED, GREEN, YELLOW],
    [(128, 0, 0), (0, 128, 0), (128, 128, 0)],
]


def drawing(colours, scale=1, background="black"):
    """A disc, a smaller one across its edge, and a third apart."""
    picture = Image.new("RGB", (160 * scale, 128 * scale), background)
    for box, colour in zip([(5, 9, 99, 118), (66, 40, 125, 101), (108, 2, 156, 37)], colours, strict=False):
        ImageDraw.Draw(picture).ellipse([scale * edge for edge in box], colour)
    return picture


def values(path):
    return read_label(path).volume[..., 0].T


def expected(colours):
    pixels = np.asarray(drawing(colours))
    return sum((pixels == colour).all(axis=2) * colour_value(colour) for colour in colours)


@pytest.mark.parametrize("colours", PALETTES)
@pytest.mark.parametrize("how", ["sharp.png", "smooth.png", "75.jpg", "95.jpg"])
def test_blurred_edges_never_become_structures(tmp_path, colours, how):
    picture = drawing(colours, 4).resize((160, 128)) if how == "smooth.png" else drawing(colours)
    picture.save(tmp_path / how, quality=75 if how == "75.jpg" else 95)
    found, truth = values(tmp_path / how), expected(colours)
    assert np.mean(found == truth) > (0.9999 if how == "sharp.png" else 0.98)
    for value in np.unique(found):
        assert not (found == value)[~ndimage.maximum_filter(truth == value, 9)].any()


def test_a_colour_means_the_same_in_every_file_and_may_be_named(tmp_path):
    table = {"labels": {"#ff0000": "artery", "vein": "#DC143C", "2": "disc", "255": "cup"}}
    (tmp_path / "dataset.json").write_text(json.dumps(table))
    meanings = {RED: "artery", CRIMSON: "vein", GREEN: "disc", WHITE: "cup"}
    for colours in ([GREEN], [CRIMSON, GREEN], [WHITE], [WHITE, RED, CRIMSON], []):
        layer = np.array(drawing(colours).convert("RGBA"))
        layer[..., 3] = 255 * layer[..., :3].any(axis=2) if WHITE not in colours else 255
        Image.fromarray(layer).save(tmp_path / "a.png")
        label = LabelMap.read(tmp_path / "a.png", read_label_table(tmp_path))
        found = [label.names[label.scan.volume[x, y, 0]] for x, y in [(30, 60), (95, 70), (130, 20)][: len(colours)]]
        assert found == [meanings[colour] for colour in colours]


def test_white_is_the_only_structure_of_a_table(tmp_path):
    (tmp_path / "dataset.json").write_text('{"labels": {"1": "vessel"}}')
    drawing([WHITE]).convert("L").save(tmp_path / "a.png")
    assert LabelMap.read(tmp_path / "a.png", read_label_table(tmp_path)).names == {255: "vessel"}


@pytest.mark.parametrize("step", [1, 28])
def test_thin_layers_and_lines_are_no_blurred_edges(tmp_path, step):
    layers = np.repeat(np.arange(10) * step, [5, 1, 4, 1, 1, 4, 2, 4, 4, 4])[:, None].repeat(20, 1).astype(np.uint8)
    lines = np.zeros((20, 20), np.uint8)
    lines[2], lines[9:16, 3:9] = 4 * step, 255
    for mask in (layers, lines):
        Image.fromarray(mask).save(tmp_path / "a.png")
        np.testing.assert_array_equal(values(tmp_path / "a.png"), mask)


def test_a_thin_line_survives_jpeg(tmp_path):
    line = 255 * np.eye(40, dtype=np.uint8)
    Image.fromarray(line).save(tmp_path / "a.jpg")
    np.testing.assert_array_equal(values(tmp_path / "a.jpg"), line)


@pytest.mark.parametrize(
    ("name", "picture", "cause"),
    [
        ("a.jpg", drawing([(1,) * 3, (2,) * 3]), "JPEG has blurred"),
        ("a.jpg", drawing([(200,) * 3, (225,) * 3]), "JPEG has blurred"),
        ("a.jpg", Image.radial_gradient("L"), "JPEG has blurred"),
        ("a.png", Image.radial_gradient("L"), "blend into each other"),
        ("a.png", drawing([RED], background="white"), "drawn on white"),
        ("a.png", drawing([RED, (1,) * 3]), "same label value"),
    ],
)
def test_an_ambiguous_picture_is_refused(tmp_path, name, picture, cause):
    picture.save(tmp_path / name)
    with pytest.raises(UserError, match=cause):
        read_label(tmp_path / name)


def test_palettes_must_agree_within_a_folder(tmp_path):
    def save(name, colour):
        picture = Image.fromarray(np.eye(8, dtype=np.uint8))
        picture.putpalette([0, 0, 0, *colour])
        picture.save(tmp_path / name)
        return tmp_path / name

    first, second, third = save("a.png", RED), save("b.png", RED), save("c.png", GREEN)
    for path in (first, third):
        with pytest.raises(UserError, match="its palette gives a value another colour"):
            read_label(path)
    third.unlink()
    np.testing.assert_array_equal(values(second), np.eye(8))


@pytest.mark.parametrize(("colour", "least"), [(WHITE, 0.99), (RED, 0.9)])
def test_real_vessels_survive_jpeg(real_data, tmp_path, colour, least):
    truth = np.asarray(Image.open(min((real_data / "fundus/chase/labelsTr").iterdir()))) > 0
    Image.fromarray(truth[..., None] * np.array(colour, np.uint8)).save(tmp_path / "a.jpg", quality=90)
    found = values(tmp_path / "a.jpg")
    assert np.unique(found).tolist() == [0, colour_value(colour)]
    assert 2 * (truth & (found > 0)).sum() / (truth.sum() + np.count_nonzero(found)) > least


def test_a_gif_is_read_by_its_colours_and_not_by_its_palettes_order(tmp_path):
    for name, values in (("a.gif", [[0, 1, 6]]), ("b.gif", [[0, 6, 6]])):
        Image.fromarray(np.array(values, np.uint8)).save(tmp_path / name, optimize=True)
        assert read_label(tmp_path / name).volume[..., 0].T.tolist() == values
