"""What the app does with its model, apart from MONAI Label's interfaces."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from scanbridge.data.dataset import Domain, structure_key
from scanbridge.data.label_table import read_label_table
from scanbridge.data.structures import channels_by_value
from scanbridge.data.study import Item
from scanbridge.errors import UserError, fitting_in_memory
from scanbridge.files import scratch_folder
from scanbridge.io.formats import content_digest
from scanbridge.io.segments import segment_names
from scanbridge.label.store import AppFolder
from scanbridge.model import Model
from scanbridge.planning.plan import Plan
from scanbridge.runs.workflow import Workflow
from scanbridge.sampling.corrections import recognised_domain
from scanbridge.stored import WEIGHTS

FINE_TUNING = ("scanbridge_segmenter", ["train", "fine_tune"])


@lru_cache(maxsize=1)
def _opened(folder: Path, weights: str, device: str | None, trust: bool) -> Model:
    """`weights` is there to expire the memo."""
    return Model(folder, device, trust).ready()


class ServedModel:
    """The app's latest model. `domain` holds for every scan that the user names none for."""

    def __init__(self, app: AppFolder, domain: str | None = None, device: str | None = None, trust: bool = False):
        self.app, self.domain, self.device, self.trust = app, domain, device, trust
        self.plan = Plan.of_bundle(app.start)

    @property
    def model(self) -> Model:
        latest = self.app.latest
        return _opened(latest, content_digest(latest / WEIGHTS), self.device, self.trust)

    def predict(self, image: Path, domain: str | None, to: str | None = None) -> dict[str, Any]:
        return self.model.predict(image, domain=domain or self.domain, to=to)

    def correction(self, image: Path, label: Path, domain: str | None, segments: Sequence[Mapping[str, Any]]) -> Item:
        """A labelled case to train on. `segments` is the list that 3D Slicer sends with a label."""
        return {
            "image": image,
            "label": label,
            "domain": domain or self.domain or recognised_domain(image, self.plan),
            "channels": self._channels(label, segments),
            "declared": True,
        }

    def _channels(self, label: Path, segments: Sequence[Mapping[str, Any]]) -> dict[int, int]:
        """By name where anything names the label's values, since people reorder segments. Else as they were served."""
        names = segment_names(label) or {int(segment["idx"]): segment["name"] for segment in segments}
        if not names and (table := read_label_table(label.parent)):
            return channels_by_value(Domain("", label.parent, "", (), table), self.plan.structures)
        if not names:
            return {channel: channel for channel in range(self.plan.classes)}
        known = {structure_key(planned.name): channel for channel, planned in enumerate(self.plan.labels, start=1)}
        channels = {value: known.get(structure_key(name), 0) for value, name in names.items()}
        unknown = [names[value] for value, channel in channels.items() if not channel]
        if unknown and set(known.values()) - set(channels.values()):  # it may be that structure, renamed
            listed = ", ".join(planned.name for planned in self.plan.labels)
            raise UserError(f"{label}: has a segment {unknown[0]!r}, and lacks one of {listed}. Name them alike.")
        return {0: 0} | channels

    def fine_tune(self, corrections: Sequence[Item], steps: int) -> Path:
        """Train each domain's own route on its cases. It starts afresh each time, so no case is learned twice."""
        if not corrections:
            raise UserError("There are no labels to train on. Submit a corrected mask first.")
        with fitting_in_memory("Fine-tuning"), scratch_folder(self.app.start.parent) as scratch:
            bundle = self.app.start
            for number, domain in enumerate(sorted({item["domain"] for item in corrections})):
                values = {"initial_bundle": bundle, "target": domain, "trust": self.trust, "device_name": self.device}
                bundle = scratch / str(number)
                items = [item for item in corrections if item["domain"] == domain]
                Workflow(*FINE_TUNING, bundle_root=bundle, corrections=items, steps=steps, **values).run()
            return bundle.rename(self.app.next)
