"""The names of the files that make a folder a run or a bundle."""

from __future__ import annotations

from pathlib import Path

RUN_RECORD = "run.json"
PLAN = "plan.json"
WEIGHTS = Path("models/model.pt")
