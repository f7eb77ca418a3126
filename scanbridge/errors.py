"""The one exception that means "the user can fix this"."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


class UserError(Exception):
    """A mistake in the user's files or options. The message names the file, the cause and the remedy."""


def user_error_behind(error: BaseException | None) -> UserError | None:
    """The `UserError` that caused `error`, if any. MONAI wraps whatever a transform or a component raises."""
    while error is not None and not isinstance(error, UserError):
        error = error.__cause__
    return error


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    choices = sorted(choices)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
