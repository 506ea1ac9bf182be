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
