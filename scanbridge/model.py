"""A trained model, for the command line, notebooks and MONAI Label alike."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from scanbridge.applying import Segmenter
from scanbridge.common.errors import UserError
from scanbridge.common.files import PathLike
from scanbridge.inference.memory import as_source, like
from scanbridge.planning.plan import Plan
from scanbridge.sharing.models import find_bundle


class Model(Segmenter):
    """Runs our own installed configs on a MODEL's plan and weights. Its own configs are code, and are never run.

    Args:
        translator: whether it must be one, or must not. None takes either.
    """

    def __init__(
        self, model: PathLike, device: str | None = None, trust: bool = False, translator: bool | None = None
    ) -> None:
        self.folder, self.device, self.trust = find_bundle(model, translator), device, trust
        self.plan = Plan.of_bundle(self.folder)
        super().__init__(self.plan, self.plan.bundle, bundle_root=self.folder, trust=trust, device_name=device)

    def __repr__(self) -> str:
        return f"Model(domains={self.domains}, labels={self.labels})"

    @property
    def domains(self) -> list[str]:
        return self.plan.domain_names

    def translate(self, image: Any, to: str | None = None, domain: str | None = None, affine: Any = None) -> Any:
        """One scan in the look of `to`, which may be left out where there is only one other."""
        if not self.plan.is_translator:
            raise UserError("This model is a segmenter. Call segment.")
        item = self.predict(as_source(image, affine), domain=domain, to=to)
        first, *others = item["translations"].values()
        if others:
            raise UserError(f"The model translates to {', '.join(item['targets'])}. Choose one as `to`.")
        return like(replace(first, is_picture=item["image"].meta["is_picture"]), image)

    def export(self, out: PathLike, format: str | None = None, public: bool = False, domain: str | None = None) -> str:
        """As `scanbridge export`. Returns where the model went."""
        from scanbridge.sharing.export import export  # applying a model needs none of its imports

        return export(self.folder, out, format, public, self.trust, domain)

    def ready(self) -> Model:
        """Load the weights now, so that wrong ones are an error now."""
        self._steps  # noqa: B018
        return self
