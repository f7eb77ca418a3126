"""The optional dependencies. `setup.cfg` lists the same extras with their versions."""

from __future__ import annotations

from importlib.util import find_spec

from scanbridge.common.errors import UserError

# The modules that each extra installs.
EXTRAS = {
    "dicom": ("highdicom",),
    "networks": ("segmentation_models_pytorch", "timm"),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "perceptual": ("lpips", "timm", "torch_fidelity"),
    "tensorboard": ("tensorboard",),
}


def has_extra(extra: str) -> bool:
    """Whether its modules are installed. None of them is imported, since that takes seconds."""
    return all(find_spec(module) for module in EXTRAS[extra])


def require_extra(extra: str, feature: str) -> None:
    """Call this before importing an extra's modules. `feature` starts the error's sentence."""
    if not has_extra(extra):
        raise UserError(
            f"{feature} needs the extra {extra!r}, which is not installed. "
            f'In your clone of scanbridge, run: pip install ".[{extra}]"'
        )
