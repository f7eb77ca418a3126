"""Text in pictures, and laying pictures out on a black ground."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont

GAP = 4  # pixels between pictures
OPPOSITE = str.maketrans("RLAPSI", "LRPAIS")
LETTERS, FRAME = "#ffe680", "#505050"


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's, since Pillow's own has hardly any letters beyond English."""
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts/ttf/DejaVuSans.ttf", size)


def write_on(
    picture: Image.Image, place: tuple[float, float], text: str, anchor: str, colour: str = "white", size: int = 13
) -> None:
    """Outlined, so that it shows on bone and on air. `anchor` is Pillow's."""
    style = {"font": font(size), "anchor": anchor, "stroke_width": 2, "stroke_fill": "black"}
    ImageDraw.Draw(picture).text(place, " ".join(text.split()), colour, **style)  # type: ignore[arg-type]


def mark_sides(picture: Image.Image, down: str, right: str) -> None:
    """Put the patient's directions at the four edges, given those at the bottom and at the right."""
    width, height = picture.size
    # Without a frame, one picture's L and its neighbour's R could be read as either's.
    ImageDraw.Draw(picture).rectangle((0, 0, width - 1, height - 1), outline=FRAME)
    places = {
        "mt": ((width / 2, 4), down.translate(OPPOSITE)),
        "mb": ((width / 2, height - 4), down),
        "lm": ((4, height / 2), right.translate(OPPOSITE)),
        "rm": ((width - 4, height / 2), right),
    }
    for anchor, (place, letter) in places.items():
        write_on(picture, place, letter, anchor, LETTERS, max(13, max(width, height) // 22))


def text_block(text: str, width: int, size: int = 15, colour: str = "white") -> Image.Image:
    return _flowed([(word, None) for word in text.split()], width, size, colour, size // 3)


def legend(colours: dict[str, str], width: int) -> Image.Image:
    """Each structure's name beside its colour."""
    return _flowed([(" ".join(name.split()), colour) for name, colour in colours.items()], width, 15, "white", 22)


def _flowed(pieces: Sequence[tuple[str, str | None]], width: int, size: int, colour: str, space: int) -> Image.Image:
    """Texts, each after its swatch if it has one, in as many lines as they need."""
    margin, line = 8, size + 8
    places, left, top = [], margin, GAP
    for text, swatch in pieces:
        length = round(font(size).getlength(text)) + (size + 5 if swatch else 0)
        if left > margin and left + length > width - margin:
            left, top = margin, top + line
        places.append((left, top))
        left += length + space
    block = Image.new("RGB", (width, top + line))
    draw = ImageDraw.Draw(block)
    for (text, swatch), (left, top) in zip(pieces, places, strict=True):
        if swatch:
            draw.rectangle((left, top + 2, left + size - 1, top + size + 1), swatch)
        draw.text((left + (size + 5 if swatch else 0), top), text, colour, font(size))
    return block


def beside(pictures: Sequence[Image.Image]) -> Image.Image:
    row = Image.new("RGB", (sum(each.width + GAP for each in pictures) - GAP, max(each.height for each in pictures)))
    left = 0
    for picture in pictures:
        row.paste(picture, (left, 0))
        left += picture.width + GAP
    return row


def stacked(pictures: Sequence[Image.Image]) -> Image.Image:
    pile = Image.new("RGB", (max(each.width for each in pictures), sum(each.height + GAP for each in pictures) - GAP))
    top = 0
    for picture in pictures:
        pile.paste(picture, (0, top))
        top += picture.height + GAP
    return pile
