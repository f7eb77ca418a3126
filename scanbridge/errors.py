"""The exceptions that mean "the user can fix this"."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UserError(Exception):
    """A mistake in the user's files or options. The message names the file, the cause and the remedy."""


class DivergedError(UserError):
    """Training met a value that is not a number."""


class DownloadError(UserError):
    """Pretrained weights could not be fetched."""


def user_error_behind(error: BaseException | None) -> UserError | None:
    """The `UserError` that caused `error`, if any. MONAI wraps whatever a transform or a component raises."""
    while error is not None and not isinstance(error, UserError):
        error = error.__cause__
    return error


@contextmanager
def reading(path: object, damage: tuple[type[Exception], ...]) -> Iterator[None]:
    """Name the file in the errors by which a library says that it is damaged."""
    try:
        yield
    except MemoryError as error:
        raise UserError(f"{path}: does not fit in memory. Check that it is whole, or crop it.") from error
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


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    choices = sorted(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
