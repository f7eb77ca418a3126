"""A case as MONAI's dictionary transforms take it. They need a dict, so its keys are typed here."""

from __future__ import annotations

from pathlib import Path
from typing import NotRequired, TypedDict

from scanbridge.data.dataset import Case
from scanbridge.data.labels.files import Label
from scanbridge.data.labels.labelling import Labelling


class Item(TypedDict):
    """A scan to work on.

    Attributes:
        images: where it has a file for each channel, all of them. `image` is then the first.
        channel_names: as its folder declares them.
        domain: the model's domain of the scan, or None where it is to be recognised.
    """

    image: Path
    images: NotRequired[tuple[Path, ...]]
    channel_names: NotRequired[tuple[str, ...]]
    case: str
    domain: str | None
    label: NotRequired[Label | None]
    labelling: NotRequired[Labelling | None]


class ScoringItem(Item):
    """`data` names its folder in the tables. `labels_trained_on` is None where the model's run is not at hand."""

    data: str
    labels_trained_on: bool | None


def image_item(case: Case, domain: str | None) -> Item:
    """Without its label, so that nothing downstream can open it."""
    item: Item = {"image": case.image, "case": case.name, "domain": domain}
    if len(case.images) > 1 or case.channels:
        item["images"], item["channel_names"] = case.images, case.channels
    return item


def images_of(item: Item) -> tuple[Path, ...]:
    return item.get("images") or (Path(item["image"]),)


def labelled_item(case: Case, domain: str | None, labelling: Labelling | None) -> Item:
    return {**image_item(case, domain), "label": case.label, "labelling": labelling}
