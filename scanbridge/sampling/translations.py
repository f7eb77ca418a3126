"""Training a segmenter on a labelled source together with its translations."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from scanbridge.common.files import PathLike
from scanbridge.data.items import Item, labelled_item
from scanbridge.data.layouts import find_domains
from scanbridge.data.study import Study
from scanbridge.io.formats import visible_entries
from scanbridge.planning.plan import Plan
from scanbridge.sampling.items import source_items


def items_with_translations(study: Study, plan: Plan, translations_dir: PathLike) -> list[Item]:
    """The source's training items, and for each its translations in the output folder of `translate`.

    A translation keeps its original's label, and is normalised as the domain that it imitates. Those of validation and
    test cases are left out.
    """
    items = source_items(study, plan)
    originals = {(item["domain"], item["case"]): item for item in items}
    for folder in find_domains([entry for entry in visible_entries(Path(translations_dir)) if entry.is_dir()]):
        if folder.translated:
            source, target = folder.translated
            for case in folder.cases:
                if original := originals.get((source, case.name)):
                    items.append(labelled_item(replace(case, label=original["label"]), target, original["labelling"]))
    return items
