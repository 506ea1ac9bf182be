"""Fit the cost model to the runs that scale.py has recorded: python benchmarks/costs.py [FILE]"""

import csv
import dataclasses
import sys
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

from graphpipe.report.estimate import Estimate, Job

RECORDED = Path(__file__).with_name("runs.csv")
Run = tuple[Job, dict[str, float]]


def read_runs(file: Path = RECORDED) -> list[Run]:
    """A cost that a run did not measure is empty."""
    runs, sizes = [], [field.name for field in dataclasses.fields(Job)]
    for row in csv.DictReader(file.read_text().splitlines()):
        costs = {cost: float(row[cost]) for cost in Estimate._fields if row[cost]}
        runs.append((Job(*(int(row[size]) for size in sizes)), costs))
    return runs


def fit(runs: list[Run], cost: str) -> tuple[dict[str, float], np.ndarray]:
    """Return the weights with the least squared relative error, and the model over each run."""
    own = [(job.terms()[cost], found[cost]) for job, found in runs if cost in found]
    terms = np.array([[size / measured for size in sizes.values()] for sizes, measured in own])
    scales = np.maximum(terms.max(axis=0), 1e-300)
    weights = nnls(terms / scales, np.ones(len(own)))[0] / scales
    named = {name: float(f"{w:.3g}") for name, w in zip(own[0][0], weights, strict=True) if w}
    return named, terms @ weights


def main() -> None:
    runs = read_runs(*map(Path, sys.argv[1:]))
    for cost in Estimate._fields:
        weights, ratios = fit(runs, cost)
        print(f"{cost}: {weights}\n  model over measured: {ratios.round(2).tolist()}")


if __name__ == "__main__":
    main()
