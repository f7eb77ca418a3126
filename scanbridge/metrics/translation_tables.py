"""A translator's scores as tables. They are measured in `retouch_mdt.metrics`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from scanbridge.common.files import write_csv, write_json
from scanbridge.io.outputs import recorded

FORMAT_VERSION = 1
# Each measure's heading and decimals.
MEASURES = {
    "kid": ("KID ×1000", 1),
    "fid": ("FID", 1),
    "lpips": ("LPIPS distance", 3),
    "lpips_similarity": ("LPIPS similarity (%)", 1),
    "dpd": ("DPD", 1),
    "inner_shift": ("Inner shift (px)", 2),
    "outer_shift": ("Outer shift (px)", 2),
}
ROWS = {
    "untranslated": "Untranslated",
    "histogram": "Histogram matching",
    "translated": "Translated",
    "real": "Real against real",
}


def translation_paths(folder: Path) -> list[Path]:
    return [folder / "metrics.json", folder / "translation.csv", folder / "report.html"]


def write_translation_tables(folder: Path, metrics: dict[str, Any]) -> None:
    json_path, csv_path, _ = translation_paths(folder)
    with recorded(folder, json_path) as scratch:
        write_json(scratch, {"format_version": FORMAT_VERSION} | metrics)
    lines = [
        {"source": direction["source"], "target": direction["target"], "row": row, "measure": measure} | figure
        for direction in metrics["directions"]
        for row, figures in direction["rows"].items()
        for measure, figure in figures.items()
    ]
    if lines:
        with recorded(folder, csv_path) as scratch:
            write_csv(scratch, lines)


def format_value(figures: dict[str, Any], measure: str) -> str:
    return f"{figures[measure]['value']:.{MEASURES[measure][1]}f}" if measure in figures else "n/a"


def format_interval(figures: dict[str, Any], measure: str) -> str:
    ends = [figures[measure][end] for end in ("low", "high")] if measure in figures else []
    return " to ".join(f"{end:.{MEASURES[measure][1]}f}" for end in ends) if len(set(ends)) > 1 else ""


def format_translation_tables(metrics: dict[str, Any]) -> str:
    lines = []
    for direction in metrics["directions"]:
        lines.append(f"{direction['source']} -> {direction['target']}, {direction['images']} {metrics['split']} images")
        if direction["rows"]:
            lines.append(" " * 20 + "".join(f"  {heading:>5}" for heading, _ in MEASURES.values()))
        for row, figures in direction["rows"].items():
            cells = (format_value(figures, name).rjust(max(len(title), 5) + 2) for name, (title, _) in MEASURES.items())
            lines.append(f"  {ROWS[row]:<18}{''.join(cells)}")
    return "\n".join([*lines, f"FID and KID features: {metrics['networks']['inception']}"])
