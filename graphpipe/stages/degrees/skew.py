"""Skew statistics from an exact degree histogram, which has at most sqrt(2 * edges) rows."""

from dataclasses import dataclass

import numpy as np

from graphpipe.arrays.ops import factorize, sum_by

QUANTILES = {"p50": 0.5, "p90": 0.9, "p99": 0.99, "p999": 0.999}
_MIN_TAIL = 50
_MIN_TAIL_DEGREES = 3
_TAIL_STARTS = 60
_EXPONENTS = (1.01, 10.0)


@dataclass(frozen=True)
class Histogram:
    degrees: np.ndarray
    """Ascending."""
    vertices: np.ndarray

    @property
    def count(self) -> int:
        return int(self.vertices.sum())

    @property
    def edges(self) -> int:
        return int(self.degrees @ self.vertices)

    @property
    def max_degree(self) -> int:
        return int(self.degrees.max(initial=0))

    def quantile(self, share: float) -> float:
        """Interpolate linearly, as `numpy.quantile` does."""
        if not self.count:
            return 0.0
        position = share * (self.count - 1)
        ranks = [int(position), min(int(position) + 1, self.count - 1)]
        low, high = self.degrees[np.searchsorted(np.cumsum(self.vertices), ranks, side="right")]
        return float(low + (high - low) * (position % 1))

    def gini(self) -> float:
        if not self.edges:
            return 0.0
        # Each vertex counts once for every vertex below it, less once for every one above.
        balance = 2.0 * np.cumsum(self.vertices) - self.vertices - self.count
        return float(balance @ (self.degrees * self.vertices) / self.count / self.edges)

    def top_share(self) -> float:
        """Return the share of edges at the top 1% of vertices, rounded up."""
        if not self.edges:
            return 0.0
        above = self.count - np.cumsum(self.vertices)
        taken = np.clip(-(-self.count // 100) - above, 0, self.vertices)
        return int(taken @ self.degrees) / self.edges

    def power_law(self) -> tuple[float, int] | tuple[None, None]:
        """Fit the tail as Clauset, Shalizi and Newman do: return the exponent and its start.

        Each start gets the discrete maximum-likelihood exponent, and the start whose fit is
        closest by Kolmogorov-Smirnov distance wins. A tail that is too short gives None.
        """
        tails = np.cumsum(self.vertices[::-1])[::-1]
        starts = np.flatnonzero((self.degrees > 0) & (tails >= _MIN_TAIL))
        starts = starts[starts <= len(tails) - _MIN_TAIL_DEGREES]
        if not len(starts):
            return None, None
        tried = np.unique(np.geomspace(1, len(starts), _TAIL_STARTS).round().astype(int)) - 1
        _, exponent, start = min(self._fit(first, tails) for first in starts[tried])
        return exponent, start

    def _fit(self, first: int, tails: np.ndarray) -> tuple[float, float, int]:
        from scipy.optimize import minimize_scalar  # Every task would wait for these.
        from scipy.special import zeta

        degrees, vertices, count = self.degrees[first:], self.vertices[first:], tails[first]
        mean_log = np.log(degrees) @ vertices / count
        exponent = minimize_scalar(
            lambda a: a * mean_log + np.log(zeta(a, degrees[0])), bounds=_EXPONENTS
        ).x
        seen = np.concatenate([tails[first:], tails[first:] - vertices]) / count
        expected = zeta(exponent, np.concatenate([degrees, degrees + 1])) / zeta(
            exponent, degrees[0]
        )
        return float(np.abs(seen - expected).max()), float(exponent), int(degrees[0])

    def statistics(self) -> dict[str, float | None]:
        exponent, start = self.power_law()
        return {
            "vertices": self.count,
            "edges": self.edges,
            "mean_degree": self.edges / max(self.count, 1),
            **{name: self.quantile(share) for name, share in QUANTILES.items()},
            "max_degree": self.max_degree,
            "gini": self.gini(),
            "top_1_percent_share": self.top_share(),
            "power_law_exponent": exponent,
            "power_law_min_degree": start,
        }


def merge(histograms: list[Histogram]) -> Histogram:
    degrees, codes = factorize(np.concatenate([h.degrees for h in histograms]))
    vertices = np.concatenate([h.vertices for h in histograms])
    return Histogram(degrees, sum_by(codes, vertices, len(degrees)))
