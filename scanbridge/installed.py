"""Where the installed bundles are."""

from __future__ import annotations

from importlib import resources
from pathlib import Path

from scanbridge.common.errors import UserError, suggestion

BUNDLES = Path(str(resources.files("scanbridge.bundles")))


def installed_bundle(name: str) -> Path:
    """The folder of an installed bundle. The name may come from a stranger's plan, so it is never used as a path."""
    bundles = {configs.parent.name: configs.parent for configs in BUNDLES.glob("*/configs")}
    if name not in bundles:
        raise UserError(f"No bundle called {name!r} is installed. {suggestion(name, bundles)}")
    return bundles[name]


def pretrained_bundles() -> dict[str, Path]:
    """The finished models that come with the package, by name."""
    return {plan.parent.name: plan.parent for plan in sorted(BUNDLES.glob("pretrained/*/plan.json"))}
