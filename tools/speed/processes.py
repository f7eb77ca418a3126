"""Timing a process, with its peak memory."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

Command = Sequence[object]


class Sample(NamedTuple):
    """`figure` is the process's seconds, unless it is a contender that measures itself."""

    figure: float
    gigabytes: float


def scanbridge(*arguments: object) -> Command:
    return [sys.executable, "-m", "scanbridge", *arguments]


def run(command: Command, environment: Mapping[str, str] | None = None, status: int = 0) -> tuple[Sample, str]:
    """Its seconds, the peak memory of the largest process in its tree, and its output."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            [str(part) for part in command], stdout=output, stderr=output, env={**os.environ, **(environment or {})}
        )
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(ending)
        output.seek(0)
        text = output.read()
    if process.returncode != status:
        raise RuntimeError(f"{command} failed:\n{text[-3000:]}")
    return Sample(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9), text


def timed(command: Command, environment: Mapping[str, str] | None = None, status: int = 0) -> Callable[[], Sample]:
    return lambda: run(command, environment, status)[0]


def contender(name: str, *arguments: object) -> Callable[[], Sample]:
    """A function of `speed.contenders` in a process of its own, so that its memory is its own."""

    def measure() -> Sample:
        command = [sys.executable, "-m", "speed.contenders", name, json.dumps(arguments, default=str)]
        sample, text = run(command, {"PYTHONPATH": str(Path(__file__).parent.parent)})
        return Sample(float(text.rpartition("figure=")[2].split()[0]), sample.gigabytes)

    return measure


def side_by_side(repeats: int, *measures: Callable[[], Sample]) -> list[Sample]:
    """Each one's median figure and greatest memory. They take turns, so that a drift in speed hits all alike."""
    rounds = [[measure() for measure in measures] for _ in range(repeats)]
    return [
        Sample(median(sample.figure for sample in samples), max(sample.gigabytes for sample in samples))
        for samples in zip(*rounds, strict=True)
    ]
