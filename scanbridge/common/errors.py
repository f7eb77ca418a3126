"""The exceptions that mean "the user can fix this"."""

from __future__ import annotations

import difflib
import functools
import logging
import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# Of PyTorch's allocators only CUDA's has an exception class, so they and ITK's are known by their words.
GPU_IS_FULL = re.compile(
    r"(CUDA|HIP|MPS|XPU)\b.*out of memory|CU(BLAS|DNN)_STATUS_\w*ALLOC\w*_FAILED|Invalid buffer size"
)
MEMORY_IS_FULL = re.compile(r"DefaultCPUAllocator|(Failed to|Cannot) allocate memory|bad[_ ]alloc")

FOR_A_SCAN = "crop the scan to the region that matters"
FOR_TRAINING = "train into a new --out with a smaller --set batch_size=N, or else a smaller --set patch=N"


class UserError(Exception):
    """A mistake in the user's files or options. The message names the file, the cause and the remedy."""


class DivergedError(UserError):
    """Training met a value that is not a number."""


class UnmatchedLabelsError(UserError):
    """A folder's labels hold none of a model's structures, or nothing says which is which."""


class DownloadError(UserError):
    """Pretrained weights could not be fetched."""


class OutOfMemoryError(UserError):
    """The machine's memory, or the GPU's, is too small for the work."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def user_error_behind(error: BaseException | None) -> UserError | None:
    """The `UserError` that caused `error`, if any. MONAI wraps whatever a transform or a component raises."""
    return next((cause for cause in _causes(error) if isinstance(cause, UserError)), None)


@contextmanager
def fitting_in_memory(
    subject: str, remedy: str = "use a machine with more memory", gpu_remedy: str = "add --device cpu"
) -> Iterator[None]:
    """Say what ran out of memory, and what to do. Where these are nested, the innermost one speaks."""
    try:
        yield
    except Exception as error:
        causes = list(_causes(error))
        if any(isinstance(cause, OutOfMemoryError) for cause in causes):
            raise
        words = "\n".join(str(cause) for cause in causes if isinstance(cause, RuntimeError | OSError))
        if GPU_IS_FULL.search(words):
            message = f"{subject} does not fit in the GPU's memory. Close other programs that use it, or {gpu_remedy}."
        elif MEMORY_IS_FULL.search(words) or any(isinstance(cause, MemoryError) for cause in causes):
            message = f"{subject} does not fit in memory. Close other programs, or {remedy}."
        else:
            raise
        for cause in causes:  # their frames hold the tensors, and a notebook keeps its last error
            traceback.clear_frames(cause.__traceback__)
        raise OutOfMemoryError(message) from error


@contextmanager
def reading(path: object, damage: tuple[type[Exception], ...]) -> Iterator[None]:
    """Name the file in the errors by which a library says that it is damaged."""
    try:
        with fitting_in_memory(f"{path}:", "check that it is whole, and crop it"):
            yield
    except PermissionError as error:
        raise UserError(f"{path}: may not be read by this user. Check its permissions.") from error
    except damage as error:
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1]
        raise UserError(f"{path}: damaged or cut short ({cause}). Copy or export it again.") from error


@contextmanager
def unwrapped() -> Iterator[None]:
    """Let a `UserError` through as itself."""
    try:
        yield
    except RuntimeError as error:
        if mistake := user_error_behind(error):
            raise mistake from None
        raise


@functools.cache
def warn_once(text: str) -> None:
    """For what is noticed each time that a command looks at a folder."""
    logging.getLogger(__name__).warning("warning: %s", text)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    choices = sorted(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
