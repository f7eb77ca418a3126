"""The engine behind `inference.json` and `evaluate.json`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator
from monai.inferers import Inferer

from scanbridge.common.errors import FOR_A_SCAN, UserError, fitting_in_memory, user_error_behind
from scanbridge.prediction import Hints, Predictor

logger = logging.getLogger(__name__)


class EachScan(Evaluator):
    """Takes scans one by one through the dataset's transform, `predict` and postprocessing, as MONAI Label does.

    A bad scan is reported and the others finish; the run then fails. An iteration's output is the postprocessed item,
    or None for a bad scan.
    """

    def __init__(
        self, device: torch.device, dataset: Dataset, postprocessing: Callable, val_handlers: Sequence[Any] = ()
    ) -> None:
        super().__init__(device, range(len(dataset)), val_handlers=val_handlers, decollate=False)
        self.dataset, self.postprocessing = dataset, postprocessing
        self.failures = 0  # a count, since an error would hold on to its scan's tensors

    def predict(self, item: dict[str, Any]) -> dict[str, Any]:
        """An item of the dataset with its `pred`."""
        meta = item["image"].meta
        if meta.get("warning"):
            logger.warning("warning: %s: %s", meta["filename_or_obj"], meta["warning"])
        return item | self._results(item)

    def _results(self, item: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def _iteration(self, engine: Any, index: Any) -> Any:
        scan = self.dataset.data[index]["image"]
        try:
            with fitting_in_memory(f"{scan}:", FOR_A_SCAN):
                return self.postprocessing(self.predict(self.dataset[index]))
        except Exception as error:
            if len(self.dataset) == 1:
                raise
            if mistake := user_error_behind(error):
                logger.error("error: %s", mistake)
            else:
                logger.exception("error: %s: failed unexpectedly (%r).", scan, error)
            self.failures += 1
            return None

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        if not len(self.dataset):
            raise UserError("There are no scans to work on. Name a file or a folder as dataset_dir.")
        self.failures = 0
        super().run(global_epoch)
        if self.failures:
            raise UserError(f"{self.failures} of {len(self.dataset)} scans failed, each named above.")


class PredictorEvaluator(EachScan):
    """For items that hold a `scan` as it was read. `domain` holds for those that name none."""

    def __init__(self, predictor: Predictor, domain: str | None = None, **args: Any) -> None:
        super().__init__(**args)
        self.predictor, self.domain = predictor, domain

    def _results(self, item: dict[str, Any]) -> dict[str, Any]:
        hints = Hints(
            Path(item["image"].meta["filename_or_obj"]), item.get("domain") or self.domain, item.get("company")
        )
        prediction = self.predictor.predict(item["scan"], hints)
        if (most := int(prediction.mask.max())) > (structures := len(self.predictor.signature.labels)):
            raise UserError(f"{hints.path}: its mask holds {most}. The predictor's structures are 1 to {structures}.")
        return {"pred": prediction, "recognised": prediction.domain != hints.domain}


class ScanEvaluator(EachScan):
    """For items that are preprocessed for a network, as a translator's are."""

    def __init__(self, network: torch.nn.Module, inferer: Inferer, **args: Any) -> None:
        super().__init__(**args)
        self.network, self.inferer = network, inferer

    def _results(self, item: dict[str, Any]) -> dict[str, Any]:
        with self.mode(self.network):
            return {"pred": self.inferer(item["image"][None].to(self.state.device), self.network)[0]}
