"""Draws the README's plot from the results that speed.py has saved."""

from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

import results

PICTURE = Path(__file__).parents[1] / "docs/speed.svg"
BASELINE = "ONNX Runtime"
PEERS = (BASELINE, results.OPENVINO)

# The background is the reader's own, so each colour has to show on both white and black.
INK, PEER, OURS, OURS_WITH_OPTIONS = "#767d86", "#9ea7b1", "#d9531e", "#eb9a6c"
STYLE = {
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 10,
    "svg.fonttype": "none",
    "svg.hashsalt": "speed",  # the same results give the same file
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), INK),
}


def draw(measured: results.Series) -> Figure:
    """A bar for each series: default options, the peers, and then the others as they were run."""
    models = measured[results.DEFAULT]
    series = {results.DEFAULT: models, BASELINE: dict.fromkeys(models, 1.0), **measured}
    for name, speedups in series.items():
        if missing := models.keys() - speedups.keys():
            raise SystemExit(f"{name} has no result for {', '.join(sorted(missing))}")
    figure = Figure(figsize=(7.6, 0.8 + 0.34 * len(series)), layout="constrained")
    axes = figure.subplots()
    for name, speedups in series.items():
        label = name if name in PEERS else f"onnxkiln, {name}"
        colour = PEER if name in PEERS else OURS if name == results.DEFAULT else OURS_WITH_OPTIONS
        bar = axes.barh(label, geometric_mean(speedups.values()), height=0.62, color=colour)
        axes.bar_label(bar, fmt="%.2fx", padding=4, fontweight="bold")
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel(f"Speed on one thread: geometric mean of {len(models)} models")
    return figure


if __name__ == "__main__":
    with matplotlib.rc_context(STYLE):
        draw(results.load()["1"]).savefig(PICTURE, transparent=True, metadata={"Date": None})
