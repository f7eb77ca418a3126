"""The engine behind `inference.json` and `evaluate.json`."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator
from monai.inferers import Inferer

from scanbridge.errors import UserError, user_error_behind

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
        if not len(dataset):
            raise UserError("There are no scans to work on. Check dataset_dir.")
        super().__init__(device, range(len(dataset)), val_handlers=val_handlers, decollate=False)
        self.dataset, self.network, self.inferer, self.postprocessing = dataset, network, inferer, postprocessing
        self.failures: list[UserError] = []

    def _iteration(self, engine: Any, index: Any) -> Any:
        try:
            item = self.dataset[index]
            with self.mode(self.network):
                item["pred"] = self.inferer(item["image"][None].to(self.state.device), self.network)[0]
            return self.postprocessing(item)
        except Exception as error:
            mistake = user_error_behind(error)
            if mistake is None or len(self.dataset) == 1:
                raise
            logger.error("error: %s", mistake)
            self.failures.append(mistake)
            return None

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        self.failures = []
        super().run(global_epoch)
        if self.failures:
            raise UserError(f"{len(self.failures)} of {len(self.dataset)} scans failed, each named above.")
