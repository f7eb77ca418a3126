"""`check --sheet`: every domain's scans as the network will see them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from scanbridge.common.errors import UserError
from scanbridge.data.items import Item, image_item
from scanbridge.data.labels.renaming import Renames
from scanbridge.data.study import Study
from scanbridge.io.outputs import recorded, require_writable
from scanbridge.io.scan import Scan
from scanbridge.planning.channels import Wanted
from scanbridge.planning.contract import AXCODES
from scanbridge.planning.plan import Plan
from scanbridge.portable.scaling import WINDOW_RANGE
from scanbridge.report import pictures
from scanbridge.report.colours import structure_colours
from scanbridge.report.lettering import OPPOSITE, font, legend, stacked
from scanbridge.runs.workflow import Workflow
from scanbridge.sampling.items import source_items

CASES, COLUMNS = 24, 8  # of each domain
TILE, LINE = 200, 18  # pixels


def write_sheet(data: Sequence[str], path: Path, rename: Renames = None, channels: Wanted = None) -> None:
    """The first of DATA is the source, whose labels are drawn too."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UserError(f"{path}: --sheet writes a picture. End its name in .png.")
    require_writable(path.parent, [path])
    study = Study(data[:1], data[1:], validates=False, rename=rename)
    workflow = Workflow("scanbridge_segmenter", ["train"], study=study, channels=channels)
    plan = workflow["planner"].make()
    preprocessing = Workflow("scanbridge_segmenter", ["train"], plan=plan)["preprocessing"]

    rows = []
    for domain in study.domains:
        items: list[Item] = [item for item in source_items(study, plan) if item["domain"] == domain.name]
        items = items or [image_item(case, domain.name) for case in domain.part("train")]
        shown = [items[index] for index in np.unique(np.linspace(0, len(items) - 1, CASES).round().astype(int))]
        tiles = [tile for item in shown for tile in _tiles(preprocessing(item), plan)]
        rows += [tiles[start : start + COLUMNS] for start in range(0, len(tiles), COLUMNS)]
    width, height = rows[0][0].size
    sheet = Image.new("RGB", (width * max(map(len, rows)), height * len(rows)))
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            sheet.paste(tile, (column * width, row * height))
    with recorded(path.parent, path) as scratch:
        stacked([legend(structure_colours([label.name for label in plan.labels]), sheet.width), sheet]).save(scratch)


def _tiles(item: dict[str, Any], plan: Plan) -> list[Image.Image]:
    shown = pictures.shown_channels(Scan(item["image"].numpy(), np.eye(4), channels=plan.channels))
    title = f"{item['domain']}: {item['case']}"
    return [_tile(item, plan, channel, title + f" ({plan.channels[channel]})" * (len(shown) > 1)) for channel in shown]


def _tile(item: dict[str, Any], plan: Plan, channel: int, title: str) -> Image.Image:
    """A slice, and below it a cut across the slices, in which a reversed order shows."""
    image, mask = item["image"].numpy(), item["label"].numpy()[0] if "label" in item else None
    spacing, codes = np.array(plan.geometry.spacing), plan.geometry.plane and AXCODES[plan.geometry.plane]
    views = [(0, 1, 2), (1, 0, 2)] if codes else [(0, 1, 2)]
    domain = plan.domain(item["domain"])
    scaling = {n: s.model_copy(update={"window": s.window and WINDOW_RANGE}) for n, s in domain.scaling.items()}
    scaled = domain.model_copy(update={"scaling": scaling})
    colours = list(structure_colours([label.name for label in plan.labels]).values())
    tile = Image.new("RGB", (TILE, LINE + TILE * len(views)))
    draw = ImageDraw.Draw(tile)
    draw.text((2, 3), " ".join(title.split()), "white", font(11))
    for number, axes in enumerate(views):
        # Shown with the head, or else the front, at the top.
        step = -1 if codes and codes[axes[1]] in "SA" else 1
        turned = image.transpose(0, *(axis + 1 for axis in axes))[:, :, ::step]
        labels = None if mask is None else mask.transpose(axes)[:, ::step]
        index = turned.shape[1] // 2 if labels is None else pictures.fullest_slice(labels)
        scan = Scan(turned, np.diag([*spacing[list(axes)], 1]), channels=plan.channels)
        picture = pictures.overlay(scan, scaled, index, labels, not plan.oct, channel, colours)
        picture.thumbnail((TILE - 4, TILE - 4))
        left, top = (TILE - picture.width) // 2, LINE + number * TILE + (TILE - picture.height) // 2
        tile.paste(picture, (left, top))
        if codes:
            up = codes[axes[1]] if step < 0 else codes[axes[1]].translate(OPPOSITE)
            draw.text((TILE // 2, top + 2), up, "yellow", font_size=13)
            draw.text((left + 2, top + picture.height // 2), codes[2].translate(OPPOSITE), "yellow", font_size=13)
    return tile
