"""Draws a suite's speed-ups, or a sweep's throughput."""

from pathlib import Path

import matplotlib
from common import Result, Suite
from matplotlib.figure import Figure


def _draw_throughput(results: list[Result], machine: str) -> Figure:
    figure = Figure(figsize=(7, 3), layout="constrained")
    axes = figure.subplots()
    rates = [float(each.details["tflops"]) for each in results]
    axes.plot([int(each.name) for each in results], rates, ".-", color="#2a6f97")
    axes.set_ylim(0, 1.05 * max(rates))
    axes.set_xlabel(f"size, on {machine}")
    axes.set_ylabel("TFLOP/s")
    return figure


def _draw_speedups(suite: Suite, results: list[Result], machine: str) -> Figure:
    speedups = {each.name: each.speedup for each in results if each.speedup}
    figure = Figure(figsize=(7, 1.3 + 0.25 * len(speedups)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(speedups), list(speedups.values()), color="#2a6f97")
    axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="#d1495b", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel(f"times as fast as {suite.peer}, on {machine}")
    return figure


def draw(path: Path, suite: Suite, results: list[Result], machine: str) -> None:
    if "tflops" in results[0].details:
        figure = _draw_throughput(results, machine)
    else:
        figure = _draw_speedups(suite, results, machine)
    figure.axes[0].spines[["top", "right"]].set_visible(False)
    figure.axes[0].set_title(suite.title, loc="left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "insum"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
