"""Label on one scanner, segment on another.

The Python API is imported on first use, because importing MONAI takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from scanbridge.common.errors import UserError

if TYPE_CHECKING:
    from scanbridge.api import Model, Segmenter, adapt, evaluate_folds, load, train, train_translator

__version__ = "0.4.0"
__all__ = ["Model", "Segmenter", "UserError", "adapt", "evaluate_folds", "load", "train", "train_translator"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("scanbridge.api"), name)
    raise AttributeError(f"module 'scanbridge' has no attribute {name!r}")
