"""Writing a trained network as a complete MONAI bundle."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from torch import nn

from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike, atomic_files, read_json, write_json, write_text
from scanbridge.common.ranks import is_writer
from scanbridge.common.settings import Settings
from scanbridge.common.stored import PLAN, WEIGHTS
from scanbridge.installed import BUNDLES, installed_bundle
from scanbridge.networks import save_weights
from scanbridge.planning.catalogue import stride_of, usual_encoder
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import Plan
from scanbridge.report.templating import render
from scanbridge.sharing.references import references_of
from scanbridge.sharing.training_record import TRAINING, StageRecord, read_stages, stage_record, write_stages
from scanbridge.sharing.usable_configs import usable_configs

METADATA, CARD, LICENSE = Path("configs/metadata.json"), Path("docs/README.md"), Path("LICENSE")
DATA_FILES = (Path(PLAN), WEIGHTS, CARD, LICENSE, TRAINING)  # all that we read of a bundle; the rest may be code
OWN_ENTRIES = {"configs", "docs", "models", LICENSE.name, TRAINING.name}
ENCODER = "The encoder started from"
INHERITED = "This model went on from an earlier one, whose data and terms were these.\n\n"
# MONAI parses the metadata along with the configs, where these three signs mean code. Their full-width forms do not.
INERT = str.maketrans("$@%", "＄＠％")


class BundleWriter:
    """When training completes, makes `bundle_root` a bundle: configs, plan, weights, metadata, card and licence.

    None of them holds a pixel, file name or path of the training data. Configs already there are left as they are.

    Args:
        measure: adds to the plan what only the trained network can tell.
        own_encoder: whether a new network's encoder started from other weights than its usual ones.
        stage, settings: for the bundle's record of how it was trained.
    """

    def __init__(
        self,
        bundle_root: PathLike,
        plan: Plan,
        network: nn.Module,
        stage: str,
        settings: Settings,
        initial_bundle: PathLike | None = None,
        measure: Callable[[Plan], Plan] | None = None,
        own_encoder: bool = False,
    ) -> None:
        self.from_scratch, self.measure = initial_bundle is None, measure
        self.terms = _terms_of(Path(initial_bundle)) if initial_bundle else _encoder_terms(plan, own_encoder)
        earlier, own = read_stages(Path(initial_bundle)) if initial_bundle else [], stage_record(stage, settings)
        is_repeat = earlier[-1:] == [own] and Path(initial_bundle or "").resolve() == Path(bundle_root).resolve()
        self.stages = earlier if is_repeat else [*earlier, own]
        self.root, self.plan, self.network = Path(bundle_root), plan, network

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
        entries = {entry.name for entry in self.root.glob("[!.]*")}
        is_bundle = (self.root / PLAN).is_file() or (self.root / METADATA).is_file()
        was_cut_off = trainer.state.iteration == trainer.state.max_epochs and entries <= OWN_ENTRIES
        if self.root.resolve().is_relative_to(BUNDLES.resolve()) or (entries and not is_bundle and not was_cut_off):
            raise UserError(f"{self.root}: training would overwrite its files. Set bundle_root to a new folder.")

    def _finish(self) -> None:
        self.plan = self.measure(self.plan) if self.measure else self.plan
        self.write()

    def write(self) -> None:
        with atomic_files(self.root, last=WEIGHTS) as scratch:
            write_bundle(scratch, self.plan, self.network, self.stages, self.terms)
            for file in [scratch / LICENSE, *(scratch / "configs").iterdir()]:
                if file != scratch / METADATA and (self.root / file.relative_to(scratch)).exists():
                    file.unlink()


def _encoder_terms(plan: Plan, is_own: bool) -> str:
    if not (usual := usual_encoder(plan)):
        return ""
    known = f"`{usual['name']}` ({usual['credit']}), whose licence is {usual['licence']}"
    start = "pretrained weights that its maker chose, whose licence applies too" if is_own else known
    return f"## Data and licence\n\n{ENCODER} {start}.\n"


def _terms_of(bundle: Path) -> str:
    """Its card's section on data and licence, which also binds a model that goes on from it."""
    card = (bundle / CARD).read_text(encoding="utf-8", errors="replace") if (bundle / CARD).is_file() else ""
    section = re.search(r"^## Data and licen[cs]e\s*\n(.*?)(?=^## |\Z)", card, re.DOTALL | re.MULTILINE)
    terms = section[1].removeprefix(INHERITED).strip() if section else ""
    only_encoder = terms.startswith(ENCODER) and "\n" not in terms
    return f"## Data and licence\n\n{'' if only_encoder else INHERITED}{terms}\n" if terms else ""


def write_bundle(folder: Path, plan: Plan, network: nn.Module, stages: list[StageRecord], terms: str = "") -> None:
    """Fill an empty folder. Its configs are the installed bundle's, so they hold nobody else's code."""
    template, metadata = installed_bundle(plan.bundle), _metadata(plan, stages)
    (folder / "configs").mkdir()
    for file in [template / LICENSE, *usable_configs(plan)]:
        shutil.copyfile(file, folder / file.relative_to(template))
    write_json(folder / METADATA, metadata)
    plan.save(folder / PLAN)
    write_stages(folder, stages)
    weights = sum(parameter.numel() for parameter in network.parameters())
    card = "translator_card.md" if plan.is_translator else "segmenter_card.md"
    text = render(card, plan=plan, facts=describe(plan), metadata=metadata, weights=weights, stages=stages)
    write_text(folder / CARD, f"{text}\n{terms}" if terms else text)
    save_weights(network, folder)


def _metadata(plan: Plan, stages: list[StageRecord]) -> dict[str, Any]:
    metadata = read_json(installed_bundle(plan.bundle) / METADATA)
    metadata["references"] = references_of(plan.network.name, stages)
    formats = metadata["network_data_format"]
    for side, key in (("inputs", "image"), ("outputs", "pred")):
        formats[side][key]["spatial_shape"] = [f"{stride_of(plan)}*n"] * 2
    if plan.is_translator:
        return metadata
    reach = plan.geometry.adjacent_slices // 2
    slices = [f"slice {offset:+d}" for offset in range(-reach, reach + 1)]
    inputs = [f"{name.translate(INERT)}, {each}" for name in plan.channels for each in slices]
    channels = {
        ("inputs", "image"): inputs if plan.stored_channels else slices,
        ("outputs", "pred"): ["background", *(label.name.translate(INERT) for label in plan.labels)],
    }
    for (side, key), names in channels.items():
        formats[side][key] |= {
            "num_channels": len(names),
            "channel_def": {str(channel): name for channel, name in enumerate(names)},
        }
    return metadata
