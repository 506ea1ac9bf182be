"""Exact degrees of every vertex, and the checks that fall out of counting them.

The frame of a node type has `id`, its `slot` in the tally, and for each source that touches the
type a count named by `end_column`. Degrees of stored edge types, reverse and undirected too, are
sums of those. It also counts the vertex's rows in its table, `listed`, and those of them in the
split `train`.
"""

import functools
import operator
from collections.abc import Iterable

from pyspark.sql import Column
from pyspark.sql import functions as F

from graphpipe.attributes import TRAIN
from graphpipe.blocks import packed
from graphpipe.blocks.runners import Runner
from graphpipe.errors import InputError
from graphpipe.schema import EdgeType, Schema
from graphpipe.sources.columns import examples
from graphpipe.sources.inputs import Inputs
from graphpipe.sources.stage import Staged, set_aside
from graphpipe.spark.work import Work
from graphpipe.stats.salting import Salting, salted_join, with_spread
from graphpipe.stats.tally import NOT_LOOPS, TRAINING, End, Tally, tally

LISTED = "listed"


def end_column(source: int, end: str) -> str:
    return f"{end}_{source}"


def degree(edge: EdgeType, side: str) -> Column:
    if edge.undirected:
        return F.col(end_column(edge.source, "src")) + F.col(end_column(edge.source, "dst"))
    at_source = (side == "out") != bool(edge.reverse_of)
    return F.col(end_column(edge.source, "src" if at_source else "dst"))


def total_degree(schema: Schema, node_type: str, *sides: str) -> Column:
    """Sum a node type's degrees over all edge types."""
    terms = [degree(e, s) for e in schema.edge_types for s in sides if e.node_type(s) == node_type]
    return functools.reduce(operator.add, terms, F.lit(0).cast("long"))


def count_degrees(
    work: Work, runner: Runner, schema: Schema, inputs: Inputs, staged: Staged, unknown: str
) -> dict[str, Tally]:
    """Keep `degrees/<node type>`. Dropping edges to unknown vertices updates `staged`."""

    def count(name: str) -> Tally:
        ends = dict(_ends(work, schema, staged, name))
        folders = (work.folder / f"{kind}/{name}" for kind in ("degrees", "tallies"))
        return tally(runner, ends, packed.BLOCK_SIZE, *folders)

    work.size_shuffles(2 * sum(staged.rows) + sum(staged.listed.values()))
    tallies = {name: count(name) for name in schema.nodes}
    lacking = [name for name in staged.nodes if _check_listed(work, inputs, name, unknown)]
    if lacking and unknown == "drop":
        _drop_unknown(work, schema, staged, lacking)
        return {name: count(name) for name in schema.nodes}
    return tallies


def _ends(work: Work, schema: Schema, staged: Staged, node_type: str) -> Iterable[tuple[str, End]]:
    for edge, name in zip(schema.edge_types, staged.edges, strict=False):
        if edge.src == node_type:
            yield (
                end_column(edge.source, "src"),
                End(work.folder / name, staged.rows[edge.source], "src"),
            )
        if edge.dst == node_type:  # An undirected self-loop is stored once, so it counts once.
            counted = NOT_LOOPS if edge.undirected else None
            yield (
                end_column(edge.source, "dst"),
                End(work.folder / name, staged.rows[edge.source], "dst", counted),
            )
    if node_type in staged.nodes:
        yield LISTED, End(work.folder / staged.nodes[node_type], staged.listed[node_type], "id")
    if schema.splits_when_staged(node_type):
        yield (
            TRAIN,
            End(work.folder / staged.nodes[node_type], staged.listed[node_type], "id", TRAINING),
        )


def _check_listed(work: Work, inputs: Inputs, node_type: str, unknown: str) -> int:
    """Return how many vertices the edges name and the type's table lacks."""
    frame, table = work.read(f"degrees/{node_type}"), inputs.titles[f"nodes/{node_type}"]
    twice, absent = F.col(LISTED) > 1, F.col(LISTED) == 0
    repeated, lacking = frame.select(F.count_if(twice), F.count_if(absent)).collect()[0]
    if repeated:
        raise InputError(
            f"{table} has {repeated:,} ids more than once, such as "
            f"{examples(frame.where(twice).select('id'))}. Keep one row for each."
        )
    if lacking and unknown == "refuse":
        raise InputError(
            f"The edges name {lacking:,} vertices that {table} lacks, such as "
            f"{examples(frame.where(absent).select('id'))}. Add them, or pass "
            "--unknown-vertices add or --unknown-vertices drop."
        )
    return int(lacking)


def _drop_unknown(work: Work, schema: Schema, staged: Staged, lacking: list[str]) -> None:
    for edge in schema.edge_types[: len(schema.sources)]:
        ends = {
            end: name for end, name in (("src", edge.src), ("dst", edge.dst)) if name in lacking
        }
        if not ends:
            continue
        edges = work.read(staged.edges[edge.source])
        marked, rows = with_spread(edges), staged.rows[edge.source]
        for end, node_type in ends.items():
            vertices = work.read(f"degrees/{node_type}").select(
                F.col("id").alias("key"),
                (F.col(LISTED) > 0).alias("value"),
                F.col(end_column(edge.source, end)).alias("degree"),
            )
            marked = marked.withColumn(f"has_{end}", F.col(end))
            marked = salted_join(marked, f"has_{end}", vertices, Salting(rows, work.tasks), rows)
        known = functools.reduce(operator.and_, [F.col(f"has_{end}") for end in ends])
        work.keep(f"marked/{edge.name}", marked.select(*edges.columns, known.alias("known")))
        marked = work.read(f"marked/{edge.name}")
        set_aside(work, staged, marked.where(~F.col("known")), edge.name, "unknown_vertex")
        name = staged.edges[edge.source] = f"known/{edge.name}"
        kept = work.keep(name, marked.where("known").drop("known"), rows=F.count(F.lit(1)))
        staged.rows[edge.source] = kept["rows"]
