"""The APP folder: the model that the app started from, and one more for each time that it was trained."""

from __future__ import annotations

from pathlib import Path

from scanbridge.common.errors import UserError
from scanbridge.common.files import atomic_folder, write_text
from scanbridge.model import Model
from scanbridge.networks import load_model, weights_digest
from scanbridge.planning.plan import Plan
from scanbridge.sharing.export import clean_copy

MAIN = '"""MONAI Label looks for its app in this file."""\n\nfrom scanbridge.label.app import App  # noqa: F401\n'


class AppFolder:
    """`model/0` is the start, and the highest number is served. Each is an ordinary bundle, which appears whole."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self.start = self.path / "model" / "0"

    def set_up(self, model: Model) -> None:
        """Make the app, or go on with one that was made from the same model."""
        main = self.path / "main.py"
        ours = main.is_file() and main.read_bytes() == MAIN.encode()
        if not ours:
            if self.path.is_file() or (self.path.is_dir() and any(self.path.glob("[!.]*"))):
                raise UserError(f"{self.path}: exists and is not a scanbridge app. Give --out a new or empty folder.")
            write_text(main, MAIN)
        if not self.start.exists():
            with atomic_folder(self.start) as scratch:
                clean_copy(model.folder, scratch, model.trust)
        elif len({weights_digest(load_model(folder, model.trust)) for folder in (self.start, model.folder)}) > 1:
            raise UserError(f"{self.path}: was set up with another model. Give that one, or choose a new --out.")

    def _models(self) -> list[Path]:
        return sorted((f for f in self.start.parent.iterdir() if f.name.isdecimal()), key=lambda f: int(f.name))

    @property
    def latest(self) -> Path:
        return self._models()[-1]

    @property
    def base(self) -> Path:
        """What fine-tuning starts from: the start, or the last model that came of adapting."""
        return max(self._models(), key=lambda folder: Plan.of_bundle(folder).generation)

    @property
    def next(self) -> Path:
        return self.start.with_name(str(int(self.latest.name) + 1))
