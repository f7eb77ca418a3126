"""The engine behind the translator's `evaluate.json`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.engines import Evaluator
from monai.inferers import Inferer

from retouch_mdt.artefacts import filled
from retouch_mdt.histograms import match_histogram, mean_histogram
from retouch_mdt.metrics.samples import Sample, divide, samples_of
from retouch_mdt.metrics.scoring import ImageSet, Judge, score_against
from retouch_mdt.planner import spread_over
from retouch_mdt.transforms import stored_values
from scanbridge.common.errors import UserError, suggestion
from scanbridge.common.files import PathLike
from scanbridge.data.dataset import Domain
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.io.outputs import require_writable
from scanbridge.metrics.translation_tables import translation_paths, write_translation_tables
from scanbridge.phantoms import is_phantom
from scanbridge.planning.plan import DomainPlan, Plan
from scanbridge.report.translation import translation_panels, write_translation_report

EXAMPLES = 5  # of each direction

logger = logging.getLogger(__name__)


class DomainImages:
    """One domain's B-scans of the split, and `others` of other cases. Each is read and measured once."""

    def __init__(self, planned: DomainPlan, split: Sequence[Sample], others: Sequence[Sample], judge: Judge) -> None:
        self.planned, self.split, self.others, self.judge = planned, split, others, judge

    def measured(self, samples: Sequence[Sample]) -> ImageSet:
        return ImageSet(self.judge.features([sample.clean for sample in samples]), [s.patient for s in samples])

    @cached_property
    def real(self) -> ImageSet:
        return self.measured(self.split)


class TranslationEvaluator(Evaluator):
    """Scores every direction between the given domains, one an iteration, and writes the tables and the report.

    Args:
        loading: reads a scan, and scales it from 0 to 1.
        most_images: of each domain.
        about: for a run's report, what was done.
    """

    def __init__(
        self,
        device: torch.device,
        domains: Sequence[Domain],
        split: str,
        plan: Plan,
        bundle_root: PathLike,
        loading: Callable,
        network: torch.nn.Module,
        inferer: Inferer,
        judge: Judge,
        output_dir: PathLike,
        most_images: int,
        about: dict[str, Any] | None = None,
    ) -> None:
        self.plan, self.split, self.network, self.inferer, self.judge = plan, split, network, inferer, judge
        self.output_dir, self.about = Path(output_dir), about
        self.is_phantom = any(is_phantom(domain.folder) for domain in domains)
        if not about:  # a run's folder is its own
            require_writable(self.output_dir, translation_paths(self.output_dir))
        stored = StoredSplits.beside(Path(bundle_root))
        images = [self._images_of(domain, stored, loading, most_images) for domain in domains]
        self.directions = [
            (source, target)
            for source in images
            for target in images
            if source is not target and source.planned.role == "source" and target.planned.route
        ]
        if not self.directions:
            raise UserError("Scoring a translation needs real scans of both its ends. Give both domains' folders.")
        self.results: list[dict[str, Any]] = []
        self.examples: list[list[tuple[str, dict[str, str]]]] = []
        super().__init__(device, range(len(self.directions)), decollate=False)

    def _images_of(self, domain: Domain, stored: StoredSplits | None, loading: Callable, most: int) -> DomainImages:
        known = {planned.name: planned for planned in self.plan.domains}
        if domain.name not in known:
            advice = f"Give it as NAME=PATH. {suggestion(domain.name, known)}"
            raise UserError(f"{domain.folder}: the model knows no domain {domain.name!r}. {advice}")
        chosen, others = (samples_of(c, known[domain.name], loading, most) for c in divide(domain, self.split, stored))
        if len(chosen) < 2 and not self.about:
            raise UserError(f"{domain.folder}: has fewer than two {self.split} images. Try another --split.")
        return DomainImages(known[domain.name], chosen, others, self.judge)

    def _iteration(self, engine: Any, index: Any) -> Any:
        source, target = self.directions[index]
        scorable = min(len(source.split), len(target.split)) >= 2
        samples = source.split if scorable else spread_over(source.others, EXAMPLES)
        logger.info("Scoring %s -> %s on %d images.", source.planned.name, target.planned.name, len(samples))
        translations = [self._translate(sample, source.planned, target.planned) for sample in samples]

        shown = spread_over(range(len(samples)), EXAMPLES)
        real = spread_over(target.split or target.others, len(shown))
        self.examples.append(
            [
                (samples[i].case, translation_panels(samples[i].clean, translations[i], real[n % len(real)].clean))
                for n, i in enumerate(shown)
            ]
        )
        names = {"source": source.planned.name, "target": target.planned.name}
        counts = {"images": len(source.split), "real_images": len(target.split)}
        self.results.append(names | counts | {"rows": self._rows(source, target, translations) if scorable else {}})
        return self.results[-1]

    def _translate(self, sample: Sample, source: DomainPlan, target: DomainPlan) -> np.ndarray:
        """As `translate` would write it, with its artefacts filled."""
        scan = sample.scan
        scan.meta |= {"source": self.plan.domains.index(source), "routes": [target.route]}
        with self.mode(self.network):
            translation = self.inferer(scan[None].to(self.state.device), self.network)[0, 0, 0].numpy()
        return filled(_as_stored(translation, sample), sample.artefacts)

    def _rows(self, source: DomainImages, target: DomainImages, translations: Sequence[np.ndarray]) -> dict[str, Any]:
        histogram = mean_histogram(sample.clean for sample in target.others or target.split)
        matched = [_as_stored(match_histogram(sample.clean, histogram), sample) for sample in source.split]
        triples = zip(source.split, matched, translations, strict=True)
        changes = np.stack([self.judge.changes(sample.clean, results) for sample, *results in triples], axis=1)
        patients = source.real.patients
        sets = {
            "untranslated": ImageSet(source.real.features, patients, np.zeros_like(changes[0])),
            "histogram": ImageSet(self.judge.features(matched), patients, changes[0]),
            "translated": ImageSet(self.judge.features(translations), patients, changes[1]),
        }
        if len(target.others) >= 2:  # as many as there are translations, since FID depends on the number
            sets["real"] = target.measured(spread_over(target.others, len(translations)))
        rows = {row: score_against(images, target.real) for row, images in sets.items()}
        return {
            row: {m: f for m, f in figures.items() if self.plan.oct or "shift" not in m}
            for row, figures in rows.items()
        }

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.results, self.examples = [], []
        super().run(global_epoch)
        networks = {"inception": self.judge.inception.name, "lpips": self.judge.lpips.vgg.name}
        metrics = {"split": self.split, "networks": networks, "directions": self.results}
        write_translation_tables(self.output_dir, metrics)
        write_translation_report(self.output_dir, metrics, self.examples, self.is_phantom, self.about)


def _as_stored(image: np.ndarray, sample: Sample) -> np.ndarray:
    """Rounded to the bit depth of the sample's file."""
    meta = sample.scan.meta
    return np.asarray((stored_values(image, meta) - meta["black"]) / (meta["white"] - meta["black"]), dtype=np.float32)
