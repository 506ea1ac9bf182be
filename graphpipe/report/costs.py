"""What each candidate would cost, and which to choose."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import ByteSize

from graphpipe.format.manifest import Costs
from graphpipe.report.epochs import Epoch, too_dense
from graphpipe.report.estimate import MEASURED_CORES, MEASURED_EDGES, Job
from graphpipe.report.summary import aligned, duration
from graphpipe.settings.plan import PlanOptions


@dataclass(frozen=True)
class Candidate:
    parts: int
    method: str
    hubs: bool
    cut_edges: int
    messages: int
    vertex_imbalance: float
    edge_imbalance: float
    largest_shard_bytes: int
    epoch: Epoch
    sampled_rows: int | None = None
    sampled_bytes: int | None = None
    """These two are what an epoch of sampled training fetches from other parts."""


@dataclass(frozen=True)
class Plan:
    options: PlanOptions
    job: Job
    candidates: list[Candidate]

    def recommended(self) -> Candidate | None:
        """Return the default method's fewest parts that fit, since more parts cost more traffic."""
        fitting = [
            c
            for c in self.candidates
            if c.method != "hash"
            and c.hubs
            and c.largest_shard_bytes <= (self.options.trainer_memory or 0)
        ]
        return min(fitting, key=lambda candidate: candidate.parts, default=None)

    def network(self, candidate: Candidate) -> dict[str, dict[str, Any]]:
        """Return the `seconds` under each model, and whether that `fits` the window."""
        models = {"per_cut_edge": candidate.cut_edges, "per_mirror": candidate.messages}
        window = self.options.window
        return {
            model: {"seconds": seconds, "fits": None if window is None else seconds <= window}
            for model, count in models.items()
            if (seconds := self.options.seconds(count)) is not None
        }

    def too_dense(self) -> dict[int, str]:
        """Return the verdict for each part count at which no method does much."""
        verdicts = {}
        for parts in sorted({c.parts for c in self.candidates}):
            alike = [c for c in self.candidates if c.parts == parts]
            best: Costs = {
                "cut_edges": min(c.cut_edges for c in alike),
                "messages": min(c.messages for c in alike),
            }
            for c in (c for c in alike if c.method == "hash" and not c.hubs):
                if verdict := too_dense(best, {"cut_edges": c.cut_edges, "messages": c.messages}):
                    verdicts[parts] = verdict
        return verdicts

    def as_json(self) -> str:
        best, job = self.recommended(), self.job
        rows = [
            {key: value for key, value in vars(candidate).items() if value is not None}
            | {"epoch": candidate.epoch.seconds(self.options.trainer_bandwidth)}
            | self.network(candidate)
            for candidate in self.candidates
        ]
        cost = {"cores": job.cores, **job.estimate()._asdict(), "extrapolated": job.is_extrapolated}
        whole: dict[str, Any] = {"vertices": job.vertices, "edges": job.edges, "job": cost}
        whole["too_dense_at_parts"] = [*self.too_dense()]
        return json.dumps(
            whole | {"recommended_parts": best and best.parts, "candidates": rows}, indent=1
        )

    def as_text(self) -> str:
        titles = ["parts", "method", "hubs", "cut edges", "cut", "messages", "vertex imbalance"]
        titles += ["edge imbalance", "largest shard", "full epoch", "sampled epoch"]
        titles += ["sampled rows", "sampled size"] * bool(self.options.fanouts)
        titles += [f"time {model.replace('_', ' ')}" for model in self.network(self.candidates[0])]
        lines = [f"{self.job.vertices:,} vertices and {self.job.edges:,} edges"]
        lines.append(aligned([titles, *map(self._cells, self.candidates)], text_columns=3))
        rate = f"{8 * self.options.trainer_bandwidth / 1e9:.3g} Gbit/s"
        lines.append(f"An epoch's time is that on the network, at {rate} from each trainer.")
        lines += [f"At {parts:,} parts: {verdict}" for parts, verdict in self.too_dense().items()]
        if best := self.recommended():
            lines.append(
                f"Recommended: --parts {best.parts}, the fewest of these that fit a trainer."
            )
        elif self.options.trainer_memory:
            lines.append("None of these part counts fits a trainer. Plan for more parts.")
        return "\n".join([*lines, *self._cost()])

    def _cost(self) -> list[str]:
        seconds, memory, disk, requests = self.job.estimate()
        lines = [
            f"On {self.job.cores:,} cores the job should take about {duration(seconds)}, "
            f"{_size(memory)} of memory and {_size(disk)} of disk.",
            f"A work folder on an object store would get about {float(f'{requests:.2g}'):,.0f} "
            f"requests, and each of its prefixes up to {self.job.prefix_rate:,.0f} a second.",
        ]
        beyond = (
            f"That is extrapolated from runs of up to {MEASURED_EDGES:,} edges on "
            f"{MEASURED_CORES} cores."
        )
        return [*lines, beyond] if self.job.is_extrapolated else lines

    def _cells(self, c: Candidate) -> list[str]:
        verdicts = {None: "", True: ", fits", False: ", too slow"}
        return [
            *(f"{c.parts:,}", c.method, "on" if c.hubs else "off", f"{c.cut_edges:,}"),
            *(f"{c.cut_edges / max(self.job.edges, 1):.1%}", f"{c.messages:,}"),
            *(f"{c.vertex_imbalance:.3f}", f"{c.edge_imbalance:.3f}"),
            _size(c.largest_shard_bytes),
            *(f"{time:.2g} s" for time in c.epoch.seconds(self.options.trainer_bandwidth).values()),
            *([f"{c.sampled_rows:,}", _size(c.sampled_bytes or 0)] if self.options.fanouts else []),
            *(f"{t['seconds']:.4g} s{verdicts[t['fits']]}" for t in self.network(c).values()),
        ]


def _size(count: int) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")
