"""Check owners that come from a table."""

from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.spark.work import Frame, Work
from graphpipe.stages.degrees.counts import SLOT
from graphpipe.stages.degrees.degrees import Degrees
from graphpipe.stages.inputs.columns import examples


def check_assignments(work: Work, degrees: Degrees, parts: int) -> dict[str, Frame]:
    """Return each vertex's `id`, `slot` and part, as `low`. Rows for other ids are ignored."""
    low, high, checked = F.col("low"), F.col("high"), {}
    faults = {
        "no part": (low.isNull(), "Add them."),
        "several parts": (low != high, "Choose rows with --assignment-where."),
        f"a part outside 0 to {parts - 1}": (
            (low < 0) | (high >= parts),
            "Renumber them, or change --parts.",
        ),
    }
    measures = {words: F.count_if(fault) for words, (fault, _) in faults.items()}
    for node_type, staged in degrees.staged.assignments.items():
        bounds = F.min("part").alias("low"), F.max("part").alias("high")
        given = work.read(staged).groupBy("id").agg(*bounds)
        rows = work.read(degrees.frames[node_type]).select("id", SLOT).join(given, "id", "left")
        frame = checked[node_type] = work.write(key := f"assignments/{node_type}", rows, measures)
        for words, (fault, remedy) in faults.items():
            if count := frame.measures[words]:
                raise InputError(
                    f"{degrees.staged.titles[key]} gives {words} to {count:,} vertices, such as "
                    f"{examples(work.read(frame).where(fault).select('id'))}. {remedy}"
                )
    return checked
