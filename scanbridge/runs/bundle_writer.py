"""Writing a trained network as a complete MONAI bundle."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from torch import nn

from scanbridge.errors import UserError
from scanbridge.files import PathLike, atomic, read_json, write_json, write_text
from scanbridge.installed import installed_bundle
from scanbridge.networks import WEIGHTS, save_weights, stride_of
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import PLAN, Plan
from scanbridge.templating import render
from scanbridge.training.ranks import is_writer

METADATA = Path("configs/metadata.json")
# MONAI parses the metadata along with the configs, where these three signs mean code. Their full-width forms do not.
INERT = str.maketrans("$@%", "＄＠％")


class BundleWriter:
    """When training completes, makes `bundle_root` a bundle: configs, plan, weights, metadata, card and licence.

    None of them holds a pixel, file name or path of the training data. Configs already there are left as they are.

    Args:
        measure: adds to the plan what only the trained network can tell.
    """

    def __init__(
        self,
        bundle_root: PathLike,
        plan: Plan,
        network: nn.Module,
        initial_bundle: PathLike | None = None,
        measure: Callable[[Plan], Plan] | None = None,
    ) -> None:
        self.from_scratch, self.measure = initial_bundle is None, measure
        self.root, self.plan, self.network = Path(bundle_root), plan, network
        self.template = installed_bundle(plan.bundle)

    def attach(self, trainer: Engine) -> None:
        if is_writer():
            trainer.add_event_handler(Events.STARTED, self._check_folder)
            trainer.add_event_handler(Events.COMPLETED, self._finish)

    def _check_folder(self, trainer: Engine) -> None:
        if self.from_scratch and trainer.state.iteration == 0 and (self.root / WEIGHTS).is_file():
            raise UserError(
                f"{self.root}: holds a trained model, which training from scratch would replace. "
                "Set bundle_root to a new folder, or initial_bundle to the model to go on from."
            )
        has_files = self.root.is_dir() and any(not entry.name.startswith(".") for entry in self.root.iterdir())
        is_bundle = (self.root / PLAN).is_file() or (self.root / METADATA).is_file()
        if self.root.resolve() == self.template.resolve() or (has_files and not is_bundle):
            raise UserError(f"{self.root}: training would overwrite its files. Set bundle_root to a new folder.")

    def _finish(self) -> None:
        self.plan = self.measure(self.plan) if self.measure else self.plan
        self.write()

    def write(self) -> None:
        self.plan.save(self.root / PLAN)
        for file in [self.template / "LICENSE", *(self.template / "configs").iterdir()]:
            copy = self.root / file.relative_to(self.template)
            if not copy.exists():
                with atomic(copy) as scratch:
                    shutil.copyfile(file, scratch)
        metadata = self._metadata()
        write_json(self.root / METADATA, metadata)
        weights = sum(parameter.numel() for parameter in self.network.parameters())
        template = "translator_card.md" if self.plan.is_translator else "segmenter_card.md"
        card = render(template, plan=self.plan, facts=describe(self.plan), metadata=metadata, weights=weights)
        write_text(self.root / "docs/README.md", card)
        save_weights(self.network, self.root)

    def _metadata(self) -> dict[str, Any]:
        metadata = read_json(self.template / METADATA)
        if self.plan.is_translator:
            return metadata
        formats = metadata["network_data_format"]
        reach = self.plan.geometry.adjacent_slices // 2
        channels = {
            ("inputs", "image"): [f"slice {offset:+d}" for offset in range(-reach, reach + 1)],
            ("outputs", "pred"): ["background", *(label.name.translate(INERT) for label in self.plan.labels)],
        }
        for (side, key), names in channels.items():
            formats[side][key] |= {
                "num_channels": len(names),
                "channel_def": {str(channel): name for channel, name in enumerate(names)},
                "spatial_shape": [f"{stride_of(self.plan)}*n"] * 2,
            }
        return metadata
