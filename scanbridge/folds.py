"""Cross-validation: one table from the runs of several folds, each scored on the cases that it held out."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.common.files import read_json
from scanbridge.data.dataset import Case, Domain
from scanbridge.data.labels.renaming import Renames
from scanbridge.data.layouts import DataArgument
from scanbridge.data.scoring import domains_to_score, scoring_items
from scanbridge.data.stored_splits import StoredSplits
from scanbridge.inference.items import in_company
from scanbridge.io.outputs import require_writable
from scanbridge.metrics.scores import Row
from scanbridge.metrics.tables import table_paths, write_tables
from scanbridge.model import Model
from scanbridge.planning.answering import typed_domain

logger = logging.getLogger(__name__)


def score_folds(
    models: Sequence[Model], data: DataArgument, out: Path, domain: str | None = None, rename: Renames = None
) -> None:
    """Write the tables that `evaluate` writes. Each row also names its `run`."""
    plan, splits = models[0].plan, [_splits_of(model, models[0]) for model in models]
    require_writable(out, table_paths(out))
    folds = {found: _own_cases(found, splits) for found in domains_to_score(data, rename)}
    rows: list[Row] = []
    for number, (model, stored) in enumerate(zip(models, splits, strict=True)):
        items = []
        for found, cases in folds.items():
            name = domain or typed_domain(data, found, model.domains)
            own_fold = scoring_items(found, cases[number], plan.structures, plan.expected_structures, name, stored)
            items += in_company(own_fold, found)
        if not items:
            raise UserError(
                f"{model.folder.parent}: held out no case that the other runs did not. Give each fold once."
            )
        with tempfile.TemporaryDirectory() as scratch:
            model.run(["inference", "evaluate"], items=items, output_dir=scratch)
            own = read_json(Path(scratch) / "metrics.json")["cases"]
        rows += [row | {"run": model.folder.parent.name} for row in own]
    one_piece = set.intersection(*({label.name for label in m.plan.labels if label.usual.one_piece} for m in models))
    write_tables(out, rows, one_piece)


def _splits_of(model: Model, first: Model) -> StoredSplits:
    splits = StoredSplits.beside(model.folder)
    if splits is None:
        raise UserError(f"{model.folder}: lies in no run, so the cases that it held out are unknown. Give the run.")
    if model.labels.keys() != first.labels.keys():
        raise UserError(f"{model.folder.parent}: segments other structures than {first.folder.parent}. Give its folds.")
    return splits


def _own_cases(domain: Domain, runs: Sequence[StoredSplits]) -> list[list[Case]]:
    """For each run, the labelled cases of its fold. A test part that all runs held out belongs to no fold."""
    folds: list[list[Case]] = [[] for _ in runs]
    shared, unscored = [], []
    for case in (case for case in domain.cases if case.label):
        testers = [number for number, run in enumerate(runs) if run.uses(case) == {"test"}]
        if len(testers) == len(runs):
            shared.append(case.name)
        elif testers:
            folds[testers[0]].append(case)
        else:
            unscored.append(case.name)
    if shared:
        logger.info("%s: %d cases are held out by every run, so they are in no fold.", domain.name, len(shared))
    if unscored:
        text = f"{len(unscored)} labelled cases, such as {unscored[0]}, are in none of these runs' folds"
        logger.warning("warning: %s: %s, and are not scored. Give the runs of all folds.", domain.folder, text)
    return folds
