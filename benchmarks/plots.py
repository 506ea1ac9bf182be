"""The figures in the docs."""

from pathlib import Path

from matplotlib.figure import Figure


def plot_quality(results: dict[str, dict[str, float]], file: Path) -> None:
    """Take messages by graph, then by method."""
    figure = Figure((8, 1.4 + 0.35 * len(results)), layout="constrained")
    axes = figure.subplots()
    for method, marker in zip(next(iter(results.values())), "|x+s^vo", strict=True):
        ratios = [costs[method] / costs["METIS"] for costs in results.values()]
        axes.scatter(ratios, list(results), label=method, marker=marker)
    axes.set(xscale="log", xlabel="Messages over METIS's (lower is better)")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(file, dpi=110)


def plot_scale(results: list[tuple[int, dict[str, float]]], file: Path) -> None:
    """Take each graph's edges, and its seconds by stage."""
    figure = Figure((8, 4.2), layout="constrained")
    axes, height = figure.subplots(), 0.8 / len(results)
    for number, (edges, times) in enumerate(results):
        places = [row + number * height for row in range(len(times))]
        rates = [seconds / edges * 1e6 for seconds in times.values()]
        bars = axes.barh(places, rates, height, label=f"{edges:,} edges", align="edge")
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=8)
    axes.set_yticks([row + 0.4 for row in range(len(times))], list(times))
    axes.set(xlabel="Seconds per million edges (lower is better)")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(file, dpi=110)
