"""A stage's curves as a chart. It holds no text of the user's, which Matplotlib might read as formulas."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from scanbridge.report.pictures import data_url


def curves_url(curves: Mapping[str, Sequence[Sequence[float]]]) -> str:
    figure = Figure(figsize=(3.3 * len(curves), 2.3), layout="constrained")
    for axes, (name, points) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        axes.plot(*np.transpose(points), color="#1f5f8b", marker="." if len(points) < 20 else None)
        axes.set(title=name.replace("_", " "), xlabel="step")
        axes.ticklabel_format(style="plain", useOffset=False)
        axes.spines[["top", "right"]].set_visible(False)
    content = io.BytesIO()
    figure.savefig(content, format="svg")
    return data_url(content.getvalue(), "svg+xml")
