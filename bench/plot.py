"""Plots the time of an all-reduce against its size, for rankmesh and its peers."""

import statistics
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from rows import Comparison, Row


def draw(rows: Iterable[Row], file: Path) -> None:
    """Draws each contender's median as a line, in a band from its fastest run to its slowest."""
    curves: defaultdict[str, defaultdict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        if isinstance(row, Comparison) and (size := row.plotted_bytes):
            curves["rankmesh"][size].append(row.ours * 1e6)
            curves[row.peer.value][size].append(row.theirs * 1e6)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, times in curves.items():
        sizes, runs = list(times), times.values()
        axes.loglog(sizes, list(map(statistics.median, runs)), marker="o", label=name)
        axes.fill_between(sizes, list(map(min, runs)), list(map(max, runs)), alpha=0.2)
    axes.set_xticks([4, 1 << 10, 64 << 10, 1 << 20, 16 << 20])
    axes.set_xticklabels(["4 B", "1 KiB", "64 KiB", "1 MiB", "16 MiB"])
    axes.minorticks_off()
    axes.set(title="All-reduce on two ranks of one host", ylabel="microseconds")
    axes.grid(alpha=0.3)
    axes.legend()
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(file)
