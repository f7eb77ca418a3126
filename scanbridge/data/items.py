"""A case as MONAI's dictionary transforms take it. They need a dict, so its keys are typed here."""

from __future__ import annotations

from pathlib import Path
from typing import NotRequired, TypedDict

from scanbridge.data.dataset import Case
from scanbridge.data.labelling import Labelling


class Item(TypedDict):
    """`domain` is the model's domain of the scan, or None where it is to be recognised."""

    image: Path
    case: str
    domain: str | None
    label: NotRequired[Path | None]
    labelling: NotRequired[Labelling | None]


class ScoringItem(Item):
    """`data` names its folder in the tables. `labels_trained_on` is None where the model's run is not at hand."""

    data: str
    labels_trained_on: bool | None


def image_item(case: Case, domain: str | None) -> Item:
    """Without its label, so that nothing downstream can open it."""
    return {"image": case.image, "case": case.name, "domain": domain}


def labelled_item(case: Case, domain: str | None, labelling: Labelling | None) -> Item:
    return {**image_item(case, domain), "label": case.label, "labelling": labelling}
