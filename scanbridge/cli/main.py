"""The entry point: parse, run, and turn a user's mistake into a line or two."""

from __future__ import annotations

import gc
import logging
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

from scanbridge.cli.commands import COMMANDS
from scanbridge.cli.parser import build_parser
from scanbridge.common.errors import fitting_in_memory, user_error_behind


class _Console(logging.Handler):
    """News goes to standard output, and errors to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr if record.levelno >= logging.WARNING else sys.stdout, flush=True)


def set_up_logging() -> None:
    ours = logging.getLogger("scanbridge")
    ours.handlers, ours.propagate = [_Console()], False
    ours.setLevel(logging.INFO)
    # It announces routine things, and repeats with a traceback each error that we report ourselves.
    logging.getLogger("ignite").setLevel(logging.CRITICAL)


def main(argv: Sequence[str] | None = None) -> int:
    options = build_parser().parse_args(argv)
    options.started = time.monotonic()
    try:
        set_up_logging()
        with fitting_in_memory("This command"):
            COMMANDS[options.command](options)
    except KeyboardInterrupt:
        print("\nStopped. The same command resumes a run from its last checkpoint.", file=sys.stderr)
        return 130
    except Exception as error:
        mistake = user_error_behind(error)
        if mistake is None and not isinstance(error, OSError):
            raise
        print(f"error: {mistake or error}", file=sys.stderr)
        return 1
    return 0


def program() -> NoReturn:
    """`main` as a process of its own."""
    # Importing PyTorch and MONAI makes a million objects. Scanning them, then and at exit, would take two seconds.
    gc.set_threshold(100_000)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    gc.freeze()
    sys.exit(status)
