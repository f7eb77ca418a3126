"""What the app does with its model, apart from MONAI Label's interfaces."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from scanbridge.common.errors import UserError, fitting_in_memory
from scanbridge.common.files import scratch_folder, write_csv
from scanbridge.common.stored import WEIGHTS
from scanbridge.data.dataset import Case, Structure, structure_key
from scanbridge.data.items import Item, labelled_item
from scanbridge.data.labels.labelling import Labelling
from scanbridge.data.labels.table import read_label_table
from scanbridge.io.formats import content_digest, scans_in
from scanbridge.io.volumes.segments import segment_names
from scanbridge.label.store import AppFolder
from scanbridge.model import Model
from scanbridge.planning.answering import Company, domain_of_case
from scanbridge.planning.plan import Plan
from scanbridge.runs.request import Request
from scanbridge.runs.training import run_training
from scanbridge.runs.workflow import Workflow

FINE_TUNING = ("scanbridge_segmenter", ["train", "fine_tune"])


@lru_cache(maxsize=1)
def _opened(folder: Path, weights: str, device: str | None, trust: bool) -> Model:
    """`weights` is there to expire the memo."""
    return Model(folder, device, trust).ready()


class ServedModel:
    """The app's latest model. `domain` holds for every scan that the user names none for."""

    def __init__(
        self, app: AppFolder, studies: Path, domain: str | None = None, device: str | None = None, trust: bool = False
    ) -> None:
        self.app, self.domain, self.device, self.trust = app, domain, device, trust
        self._company = Company.around(studies, [Case(scan.name, (scan,)) for scan in scans_in(studies)])

    @property
    def plan(self) -> Plan:
        """Adapting adds or updates a domain, and changes no structure."""
        return Plan.of_bundle(self.app.base)

    @property
    def company(self) -> Company:
        """Adapting here also outdates whatever domain the folder is called like."""
        if self.app.base != self.app.start:
            self._company.name = ""
        return self._company

    def _domain(self, named: str | None) -> str | None:
        """Once the model has been adapted here, that outdates the domain which the server was started with."""
        return named or (self.domain if self.app.base == self.app.start else None)

    @property
    def model(self) -> Model:
        latest = self.app.latest
        return _opened(latest, content_digest(latest / WEIGHTS), self.device, self.trust)

    def predict(self, image: Path, domain: str | None, to: str | None = None) -> dict[str, Any]:
        return self.model.predict(image, domain=self._domain(domain), to=to, company=self.company)

    def correction(self, image: Path, label: Path, domain: str | None, segments: Sequence[Mapping[str, Any]]) -> Item:
        """A labelled case to train on. `segments` is the list that 3D Slicer sends with a label."""
        labelling = Labelling(self._table(label, segments), tuple(self.plan.structures))
        case = Case(image.name, (image,), label)
        domain = self._domain(domain) or domain_of_case(case, self.plan, self.company)
        return labelled_item(case, domain, labelling)

    def _table(self, label: Path, segments: Sequence[Mapping[str, Any]]) -> tuple[Structure, ...]:
        """By name where anything names the label's values, since people reorder segments. Else as they were served."""
        names = segment_names(label) or {int(segment["idx"]): segment["name"] for segment in segments}
        served = tuple(Structure(planned.name, (number,)) for number, planned in enumerate(self.plan.labels, start=1))
        table = tuple(Structure(name, (value,)) for value, name in names.items()) or read_label_table(label.parent)
        own, known = ({structure_key(s.name): s.name for s in each} for each in (table, served))
        unknown = [name for key, name in own.items() if key not in known]
        if unknown and known.keys() - own.keys():  # it may be that structure, renamed
            listed = ", ".join(known.values())
            raise UserError(f"{label}: has a segment {unknown[0]!r}, and lacks one of {listed}. Name them alike.")
        return table or served

    def adapt(self, images: Sequence[Path], steps: int | None) -> dict[str, Any]:
        """Give unlabelled scans a domain and a route of their own, before any fine-tuning. Returns the verdict."""
        if not images:
            raise UserError("There are no unlabelled scans to adapt to. Add some to the server's folder.")
        with scratch_folder(self.app.start.parent) as scratch:
            write_csv(scratch / "local.csv", [{"image": str(image)} for image in images], ["image"])
            options: dict[str, Any] = {
                "start": self.app.base,
                "steps": steps,
                "device": self.device,
                "trust": self.trust,
            }
            metrics = run_training(
                Request("adapt", "bridge", scratch / "run", (), [f"local={scratch / 'local.csv'}"], **options)
            )
            (verdict,) = metrics["verdicts"].values()
            return {"model": str((scratch / "run/bundle").rename(self.app.next)), "verdict": verdict}

    def fine_tune(self, corrections: Sequence[Item], steps: int) -> Path:
        """Train each domain's own route on its cases. It starts afresh each time, so no case is learned twice."""
        if not corrections:
            raise UserError("There are no labels to train on. Submit a corrected mask first.")
        with fitting_in_memory("Fine-tuning"), scratch_folder(self.app.start.parent) as scratch:
            bundle = self.app.base
            for number, domain in enumerate(sorted({str(item["domain"]) for item in corrections})):
                values: dict[str, Any] = {
                    "initial_bundle": bundle,
                    "target": domain,
                    "trust": self.trust,
                    "device_name": self.device,
                }
                bundle = scratch / str(number)
                items = [item for item in corrections if item["domain"] == domain]
                Workflow(*FINE_TUNING, bundle_root=bundle, corrections=items, steps=steps, **values).run()
            return bundle.rename(self.app.next)
