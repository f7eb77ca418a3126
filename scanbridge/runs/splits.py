"""`RUN/splits.json`: what a run did with each case."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from scanbridge.data.dataset import Case
from scanbridge.data.study import Study
from scanbridge.files import check_format, read_json, write_json
from scanbridge.io.formats import content_digest

FORMAT_VERSION = 1
SPLITS = "splits.json"


def _patient_image(case: Case) -> str:
    """A translation counts as its original."""
    return case.original or content_digest(case.image)


class StoredSplits:
    """Cases are known by their image's content, so they are found again after a move or a new name."""

    def __init__(self, cases: list[dict[str, Any]]) -> None:
        self.cases = cases

    @classmethod
    def of_study(cls, study: Study) -> StoredSplits:
        sources = {domain.name for domain in study.sources if study.labelled}
        return cls(
            [
                {"domain": domain, "case": case.name, "use": use, "image": _patient_image(case)}
                | {"label": content_digest(case.label) if case.label and domain in sources and use != "test" else None}
                for domain, uses in study.splits().items()
                for use, cases in uses.items()
                for case in cases
            ]
        )

    @classmethod
    def beside(cls, bundle_root: Path) -> StoredSplits | None:
        """The splits of the run that a bundle lies in, as `RUN/bundle` or `RUN/stages/NAME/bundle`."""
        root = bundle_root.resolve()
        run = root.parents[2] if root.parent.parent.name == "stages" else root.parent
        if root.name != "bundle" or not (run / SPLITS).is_file():
            return None
        content = read_json(run / SPLITS)
        check_format(run / SPLITS, content, FORMAT_VERSION)
        return cls(content["cases"])

    def including(self, earlier: StoredSplits | None) -> StoredSplits:
        """With the cases of the run that this one starts from, which its weights have seen too."""
        return (
            StoredSplits(self.cases + [case for case in earlier.cases if case not in self.cases]) if earlier else self
        )

    def save(self, run: Path) -> None:
        write_json(run / SPLITS, {"format_version": FORMAT_VERSION, "cases": self.cases})

    def _entries(self, case: Case) -> list[dict[str, Any]]:
        image = _patient_image(case)
        return [entry for entry in self.cases if entry["image"] == image]

    def uses(self, case: Case) -> set[str]:
        """Which of `train`, `validation` and `test` its image was. Empty for one that the run never met."""
        return {entry["use"] for entry in self._entries(case)}

    def was_seen(self, case: Case) -> bool:
        """Whether the run trained or validated on its image."""
        return bool(self.uses(case) - {"test"})

    def trained_on(self, case: Case) -> bool:
        """Whether the run trained on its labels."""
        return any(entry["use"] == "train" and entry["label"] for entry in self._entries(case))
