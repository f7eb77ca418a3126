"""The app that MONAI Label's server and its training processes build."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.tasks.activelearning.random import Random

from scanbridge import __version__
from scanbridge.common.errors import UserError
from scanbridge.label.serving import ServedModel
from scanbridge.label.store import AppFolder
from scanbridge.label.tasks import Adapt, FineTune, Infer, LeastConfident

NAME = "scanbridge"  # of the model, in URLs


class App(MONAILabelApp):
    """MONAI Label's own bundle app would run a stranger's configs, and train every case along the source's route."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.served = ServedModel(AppFolder(Path(app_dir)), Path(studies), **json.loads(conf.get("options", "{}")))
        self.segments = not self.served.plan.is_translator
        super().__init__(app_dir, studies, conf, NAME, "For research, not for clinical use.", __version__)

    def init_infers(self) -> dict[str, Any]:
        return {NAME: Infer(self.served)}

    def init_trainers(self) -> dict[str, Any]:
        return {NAME: FineTune(self.served), "adapt": Adapt(self.served)} if self.segments else {}

    def init_strategies(self) -> dict[str, Any]:
        return ({"least_confident": LeastConfident(self.served)} if self.segments else {}) | {"random": Random()}

    def infer(self, request: dict[str, Any], datastore: Any = None) -> Any:
        """A domain that the user once named for a scan holds from then on, also when it is trained on."""
        store, case = datastore or self.datastore(), request["image"]
        if not store.get_image_uri(case) and not Path(case).exists():
            raise UserError(f"There is no scan called {case!r}. Name one in the server's folder, without its ending.")
        named = self.served.plan.chosen(request.get("domain"))
        result = super().infer(request | {"domain": named or store.get_image_info(case).get("domain")}, datastore)
        if named and store.get_image_uri(case):
            store.update_image_info(case, {"domain": named})
        return result
