"""Check owners that come from a table."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.schema import Schema
from graphpipe.sources.columns import examples
from graphpipe.sources.inputs import Inputs
from graphpipe.spark.work import Work


def assigned(work: Work, node_type: str) -> DataFrame:
    return work.read(f"assignments/{node_type}").select(
        "id", F.col("low").cast("int").alias("assigned")
    )


def check_assignments(work: Work, schema: Schema, inputs: Inputs, parts: int) -> None:
    """Keep each vertex's part for `assigned`. Rows for other ids are ignored."""
    for node_type in schema.nodes:
        if (title := inputs.titles.get(f"assignments/{node_type}")) is None:
            continue
        given = work.read(f"staged/assignments/{node_type}").groupBy("id")
        given_parts = given.agg(F.min("part").alias("low"), F.max("part").alias("high"))
        vertices = work.read(f"degrees/{node_type}").select("id")
        name = f"assignments/{node_type}"
        faults = {
            "no part": (F.isnull("low"), "Add them."),
            "several parts": (
                F.col("low") != F.col("high"),
                "Choose rows with --assignment-where.",
            ),
            f"a part outside 0 to {parts - 1}": (
                (F.col("low") < 0) | (F.col("high") >= parts),
                "Renumber them, or change --parts.",
            ),
        }
        measures = {f"n{n}": F.count_if(fault) for n, (fault, _) in enumerate(faults.values())}
        counts = work.keep(name, vertices.join(given_parts, "id", "left"), **measures)
        for key, (words, (fault, remedy)) in zip(measures, faults.items(), strict=True):
            if counts[key]:
                raise InputError(
                    f"{title} gives {words} to {counts[key]:,} vertices, such as "
                    f"{examples(work.read(name).where(fault).select('id'))}. {remedy}"
                )
