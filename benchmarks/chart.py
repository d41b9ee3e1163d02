"""The chart of the detector workloads: a panel for each machine, and a dot for each peer."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .case import Row
from .results import figure, ratios


def draw(settings: Mapping[str, Sequence[Row]], path: Path) -> bool:
    """Whether there was anything to draw."""
    panels = {
        title: chosen
        for title, rows in settings.items()
        if (
            chosen := [
                row for row in rows if row["group"] in ("workloads", "sparse") and ratios(row)
            ]
        )
    }
    if not panels:
        return False
    peers = list(dict.fromkeys(p for rows in panels.values() for r in rows for p in ratios(r)))
    heights = [len(rows) + 1 for rows in panels.values()]
    chart = Figure((8, 0.21 * sum(heights) + 0.4 * len(panels) + 0.9), layout="constrained")
    axes = chart.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    legend = {}
    for plot, (title, rows) in zip(axes, panels.items(), strict=True):
        for y, row in enumerate(rows):
            measured = ratios(row)
            plot.hlines(y, 1, min(measured.values()), color="0.85", linewidth=5)
            for peer, ratio in measured.items():
                (legend[peer],) = plot.plot(ratio, y, "o", color=f"C{peers.index(peer)}")
        plot.axvline(1, color="0.3", linewidth=0.8)
        plot.set_title(title, loc="left", fontsize=10, fontweight="bold")
        plot.set_yticks(range(len(rows)), [row["case"] for row in rows], fontsize=8)
        plot.set(xscale="log", ylim=(len(rows) - 0.3, -0.7))
        plot.grid(axis="x", color="0.9")
        least = [f"{figure(min(ratios(row).values()))}x" for row in rows]
        plot.secondary_yaxis("right").set_yticks(range(len(rows)), least, fontsize=8)
    axes[-1].xaxis.set_major_formatter("{x:g}x")
    axes[-1].tick_params(which="minor", labelbottom=False)
    axes[-1].set_xlabel("The peer's time over pointbox's. At the right: against the fastest peer.")
    chart.legend(legend.values(), legend, loc="outside upper center", ncols=5, frameon=False)
    # The same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "pointbox", "svg.fonttype": "none"}):
        chart.savefig(path, metadata={"Date": None})
    return True
