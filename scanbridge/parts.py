"""The one namespace that bundles' configs name, so that a stored bundle does not depend on where code lives.

`bundles/parts.json` says which module holds each part, and a part is imported on first use. Those listed under
`applying` serve the inference and evaluate configs, and keep their names and arguments in later releases. Those under
`training` may change, and `scanbridge export` then gives a model new configs.
"""

from __future__ import annotations

from importlib import import_module
from typing import Any

from scanbridge.common.files import read_json
from scanbridge.installed import BUNDLES

_MODULES = {
    name: module
    for section in read_json(BUNDLES / "parts.json").values()
    for module, names in section.items()
    for name in names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"scanbridge.parts has no {name!r}. Upgrade scanbridge, or run scanbridge export.")
    return getattr(import_module(_MODULES[name]), name)
