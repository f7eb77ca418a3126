"""The engine behind `inference.json` and `evaluate.json`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator
from monai.inferers import Inferer

from scanbridge.common.errors import FOR_A_SCAN, UserError, fitting_in_memory, user_error_behind

logger = logging.getLogger(__name__)


class ScanEvaluator(Evaluator):
    """Takes scans one by one through preprocessing, the inferer and postprocessing, as MONAI Label does.

    A bad scan is reported and the others finish; the run then fails. An iteration's output is the postprocessed item,
    or None for a bad scan.
    """

    def __init__(
        self,
        device: torch.device,
        dataset: Dataset,
        network: torch.nn.Module,
        inferer: Inferer,
        postprocessing: Callable,
        val_handlers: Sequence[Any] = (),
    ) -> None:
        super().__init__(device, range(len(dataset)), val_handlers=val_handlers, decollate=False)
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.failures = 0  # a count, since an error would hold on to its scan's tensors

    def predict(self, item: Any) -> Any:
        """A preprocessed item with its `pred`."""
        meta = item["image"].meta
        if meta.get("warning"):
            logger.warning("warning: %s: %s", meta["filename_or_obj"], meta["warning"])
        with self.mode(self.network):
            return item | {"pred": self.inferer(item["image"][None].to(self.state.device), self.network)[0]}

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
