"""Writing a trained network as a complete MONAI bundle."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ignite.engine import Engine, Events
from torch import nn

from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike, atomic_files, write_json, write_text
from scanbridge.common.ranks import is_writer
from scanbridge.common.settings import Settings
from scanbridge.common.stored import PLAN, WEIGHTS
from scanbridge.installed import BUNDLES, installed_bundle
from scanbridge.networks import save_weights
from scanbridge.planning.describe import describe
from scanbridge.planning.plan import Plan
from scanbridge.report.templating import render
from scanbridge.sharing.metadata import METADATA, metadata_of
from scanbridge.sharing.terms import CARD, HEADING, LICENSE, encoder_terms, inherited_terms, licence_text
from scanbridge.sharing.training_record import TRAINING, StageRecord, read_stages, stage_record, write_stages
from scanbridge.sharing.usable_configs import usable_configs

# All that we read of a bundle. The rest may be code.
DATA_FILES = (Path(PLAN), WEIGHTS, METADATA, CARD, LICENSE, TRAINING)
OWN_ENTRIES = {"configs", "docs", "models", LICENSE.name, TRAINING.name}


class BundleWriter:
    """When training completes, makes `bundle_root` a bundle: configs, plan, weights, metadata, card and licence.

    None of them holds a pixel, file name or path of the training data. Configs already there are left as they are.

    Args:
        measures: each adds to the plan what only the trained network can tell.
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
        measures: Sequence[Callable[[Plan], Plan] | None] = (),
        own_encoder: bool = False,
    ) -> None:
        self.from_scratch, self.measures = initial_bundle is None, measures
        self.terms = inherited_terms(Path(initial_bundle)) if initial_bundle else encoder_terms(plan, own_encoder)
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

    def _finish(self, trainer: Any) -> None:
        self.plan = trainer.noted_in(self.plan)
        for measure in filter(None, self.measures):
            self.plan = measure(self.plan)
        self.write()

    def write(self) -> None:
        with atomic_files(self.root, last=WEIGHTS) as scratch:
            write_bundle(scratch, self.plan, self.network, self.stages, self.terms)
            keep_licence(self.root, scratch, self.terms)
            for file in list((scratch / "configs").iterdir()):
                if file != scratch / METADATA and (self.root / file.relative_to(scratch)).exists():
                    file.unlink()


def write_bundle(folder: Path, plan: Plan, network: nn.Module, stages: list[StageRecord], terms: str = "") -> None:
    """Fill an empty folder. Its configs are the installed bundle's, so they hold nobody else's code."""
    (folder / "configs").mkdir()
    for config in usable_configs(plan):
        shutil.copyfile(config, folder / "configs" / config.name)
    metadata = metadata_of(plan, stages, terms)
    write_json(folder / METADATA, metadata)
    write_text(folder / LICENSE, licence_text(terms, installed_bundle(plan.bundle) / LICENSE))
    plan.save(folder / PLAN)
    write_stages(folder, stages)
    weights = sum(parameter.numel() for parameter in network.parameters())
    card = "translator_card.md" if plan.is_translator else "segmenter_card.md"
    text = render(card, plan=plan, facts=describe(plan), metadata=metadata, weights=weights, stages=stages)
    write_text(folder / CARD, f"{text}\n{HEADING}{terms}\n" if terms else text)
    save_weights(network, folder)


def keep_licence(bundle: Path, folder: Path, terms: str) -> None:
    """Give `folder` the LICENSE that `bundle` has, which its owner may have edited, with the weights' terms."""
    if (bundle / LICENSE).is_file():
        write_text(folder / LICENSE, licence_text(terms, bundle / LICENSE))
