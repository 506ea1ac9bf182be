"""The report's charts, each as an SVG image in a data URI. None shows a user's ids."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from graphpipe.stages.degrees.skew import Histogram

_STYLE: Any = {"svg.fonttype": "none", "font.size": 11}
_POINTS = 150
_MARKED = 64
"""With more points than this, a line has no markers."""
_GREY = "#666"


def _axes(xlabel: str, ylabel: str = "", left: float = 0.17) -> Axes:
    figure = Figure((4.8, 3.4))
    axes = figure.add_axes((left, 0.16, 0.96 - left, 0.79))
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def _uri(axes: Axes) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=9, framealpha=0.7)
    image, figure = io.BytesIO(), axes.figure
    assert isinstance(figure, Figure)
    with matplotlib.rc_context(_STYLE):
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()


def _counts() -> EngFormatter:
    return EngFormatter(sep="")


def degrees(histograms: Mapping[str, Histogram], threshold: int | None) -> str:
    axes = _axes("Degree", "Vertices with at least that degree")
    axes.set(xscale="log", yscale="log")
    top = max([10, *(histogram.max_degree for histogram in histograms.values())])
    for name, histogram in histograms.items():
        steps = np.unique(np.geomspace(1, max(histogram.max_degree, 1), _POINTS).round())
        above = np.append(np.cumsum(histogram.vertices[::-1])[::-1], 0)
        counts = above[np.searchsorted(histogram.degrees, steps)]
        axes.plot(steps[counts > 0], counts[counts > 0], ".-", markersize=3, label=name)
    if threshold is not None:
        axes.axvline(max(threshold, 1), color=_GREY, linestyle="--", label="hub threshold")
    most = max([10, *(histogram.count for histogram in histograms.values())])
    axes.set(xlim=(0.8, 1.5 * max(top, threshold or 0)), ylim=(0.7, 1.5 * most))
    axes.minorticks_off()
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(_counts())
    return _uri(axes)


def loads(columns: Mapping[str, np.ndarray], limit: float) -> str:
    many = len(next(iter(columns.values()))) > _MARKED
    axes = _axes("Parts, from fullest to emptiest" if many else "Part", "Load over the mean")
    for (name, column), marker in zip(columns.items(), "osv", strict=False):
        if column.any():
            shares = (np.sort(column)[::-1] if many else column) / column.mean()
            axes.plot(shares, "-" if many else marker, markersize=5, alpha=0.8, label=name)
    axes.axhline(limit, color=_GREY, linestyle="--", label="limit")
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    return _uri(axes)


def traffic(matrix: np.ndarray, group: int) -> str:
    axes = _axes("Part that owns the vertex", "Part that holds its mirror")
    edge = len(matrix) * group - 0.5
    shown = {"cmap": "Blues", "vmin": 0, "vmax": max(matrix.max(), 1), "interpolation": "none"}
    image = axes.imshow(matrix, extent=(-0.5, edge, edge, -0.5), **shown)
    axes.figure.colorbar(
        image, label="Messages", format=_counts(), ticks=MaxNLocator(5, integer=True)
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
    return _uri(axes)


def levels(rows: Sequence[Mapping[str, float]]) -> str:
    axes = _axes("Vertices in the level, coarsest first", "Share of edge weight that is cut")
    axes.plot([row["cut_share"] for row in rows], "o-")
    ticks = range(0, len(rows), len(rows) // 7 + 1)
    axes.set_xticks(ticks, [EngFormatter(places=0, sep="")(rows[n]["vertices"]) for n in ticks])
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    return _uri(axes)


def rounds(messages: Sequence[int]) -> str:
    axes = _axes("Round", "Messages")
    axes.plot(messages, "o-")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    axes.yaxis.set_major_formatter(_counts())
    axes.set_ylim(0, 1.1 * max(*messages, 1))
    return _uri(axes)


def stages(seconds: Mapping[str, float]) -> str:
    axes = _axes("Seconds", left=0.2)
    axes.bar_label(axes.barh(list(seconds), list(seconds.values())), fmt="%.1f", padding=3)
    axes.margins(x=0.15)
    axes.invert_yaxis()
    return _uri(axes)


def trend(runs: Sequence[Mapping[str, Any]]) -> str:
    """Take the oldest run first."""
    axes = _axes("As of", "Share of its highest value")
    for key, marker in zip(("messages", "edges", "vertices"), "osv", strict=True):
        highest = max(1, *(run[key] for run in runs))
        shares = [run[key] / highest for run in runs]
        axes.plot(shares, marker=marker if len(runs) <= _MARKED else "", alpha=0.8, label=key)
    ticks = range(0, len(runs), len(runs) // 4 + 1)
    axes.set_xticks(ticks, [f"{runs[n]['as_of']:%d %b}" for n in ticks])
    axes.set_ylim(0, 1.05)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    return _uri(axes)
