"""The run that an incremental run starts from, matched to this one by id."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from graphpipe.blocks import parquet
from graphpipe.blocks.exchange import Block, Blocks, Received, Sent, one_each
from graphpipe.errors import InputError
from graphpipe.format.manifest import Manifest, find_manifest, read_manifest
from graphpipe.reading.published import published_ids
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Frame
from graphpipe.stages.degrees.counts import Ids, factorize_ids, send_ids, widened
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.features.fitting import Earlier
from graphpipe.stages.inputs.previous import IdRange, OldRun
from graphpipe.storage.location import Location

EARLIER = "earlier"
"""A vertex's global id in the previous run, or -1."""
_LEAST_KNOWN = 0.5
"""With fewer of the vertices in the previous run, its parts are no use as a start."""


@dataclass(frozen=True)
class OldCut:
    """What the partitioner goes by. It is kept here, so that the run may be pruned meanwhile."""

    parts: int
    method: str
    hub_degree: str
    """As it was set."""
    cut_for: str
    edges: int
    messages: int
    churn: float

    @classmethod
    def of(cls, run: Manifest) -> "OldCut":
        settings, metrics = run["settings"], run["metrics"]
        chosen = run["parts"], settings["method"], str(settings["hub_degree"])
        cut_for, churn = settings.get("cut_for", "full"), run.get("churn", 0.0)
        return cls(*chosen, str(cut_for), metrics["edges"], metrics["messages"], churn)


@dataclass(frozen=True)
class Previous:
    run_id: str
    offsets: list[np.ndarray]
    """Of each of this run's node types. One that is new had no vertices."""
    removed: dict[str, Frame]
    """By those: `id` and `earlier` of the vertices that are gone, in a file for each bucket."""
    known: int
    """How many of this run's vertices it had."""
    is_a_start: bool
    cut: OldCut


class OldIds(NamedTuple):
    """Those that hash to one bucket."""

    sent: Received[Ids]
    removed: Location

    def match(self, block: Block, ids: pa.Array) -> np.ndarray:
        """Return `earlier` for the bucket's `ids`, and list the vertices that are gone."""
        global_ids, old = self.sent.rows()
        old = old.cast(ids.type)
        places = factorize_ids(pa.chunked_array([ids, old]))[1][len(ids) :]
        earlier, gone = np.full(len(ids), -1), places >= len(ids)
        earlier[places[~gone]] = global_ids[~gone]
        rows = pa.table({"id": old.filter(pa.array(gone)), EARLIER: global_ids[gone]})
        parquet.write(self.removed / f"{block.number}.parquet", rows)
        return earlier


@dataclass(frozen=True)
class Matching:
    old: OldRun
    degrees: Degrees
    sent: Blocks[Received[Ids]]
    removed: list[Location]
    """By node type."""

    @classmethod
    def begin(cls, runner: SparkRunner, degrees: Degrees, old: OldRun) -> "Matching":
        if fault := old.fault(runner, lambda path: path.endswith("ids.parquet")):
            raise InputError(f"{fault}. Restore it, or leave out --previous.")
        ranges = one_each(old.id_ranges(degrees.staged.id_types))
        sent = runner.run(_send, ranges, degrees.routes.first_buckets)
        return cls(old, degrees, sent, [runner.work.fresh(f"removed/{n}") for n in degrees.frames])

    @property
    def each(self) -> OldIds:
        folders = [self.removed[node_type] for node_type in self.degrees.routes.bucket_types]
        return OldIds(self.sent.each, one_each(folders))

    def finish(self, known: np.ndarray) -> Previous:
        """Take how many vertices of each type were matched."""
        id_types, vertices = self.degrees.staged.id_types, sum(self.degrees.routes.vertices)
        offsets = [self.old.offsets(name, id_type) for name, id_type in id_types.items()]
        removed = {
            name: Frame(folder, int(before[-1] - count), "")
            for name, folder, before, count in zip(
                id_types, self.removed, offsets, known, strict=True
            )
        }
        run_id, count = self.old.manifest["run_id"], int(known.sum())
        is_a_start = count >= _LEAST_KNOWN * vertices
        return Previous(run_id, offsets, removed, count, is_a_start, OldCut.of(self.old.manifest))


def _send(some: IdRange, first_buckets: np.ndarray) -> Sent[Ids]:
    rows = Ids(some.global_ids, widened(some.ids()).combine_chunks())
    return send_ids(rows, some.node_type, first_buckets)[0]


def earlier_codes(output: Location, start: str | None) -> dict[str, Earlier]:
    """Return them by node or edge type: of the run to `start` from, or else of the latest."""
    if start:
        manifest: Manifest | None = read_manifest(output, start)
    else:
        latest = published_ids(output)[:1]
        manifest = find_manifest(output, latest[0]) if latest else None
    entries: dict[str, Any] = (
        {**manifest["node_types"], **manifest["edge_types"]} if manifest else {}
    )
    return {name: Earlier.of(entry, refits=not start) for name, entry in entries.items()}
