"""Find the user's columns and check their types."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from graphpipe.errors import InputError
from graphpipe.spark.failures import SPARK_ERRORS, cause, input_error, raise_if_outage

_LONG_DIGITS = 18
_EXAMPLES = 5


def find_field(frame: DataFrame, name: str, table: str) -> T.StructField:
    """Match exactly, or else in any letter case. The name is never parsed."""
    fields = frame.schema.fields
    found = [f for f in fields if f.name == name] or [
        f for f in fields if f.name.lower() == name.lower()
    ]
    if len(found) != 1:
        raise InputError(
            f"{table} has {'several columns' if found else 'no column'} named {name!r}. Its "
            f"columns are {', '.join(frame.columns)}. Name the right one in the settings."
        )
    return found[0]


def find_column(frame: DataFrame, name: str, table: str) -> tuple[Column, T.DataType]:
    field = find_field(frame, name, table)
    return F.col("`" + field.name.replace("`", "``") + "`"), field.dataType


def as_text(column: Column) -> Column:
    """Make strings equal only if their bytes are, whatever the column's collation."""
    return column.cast("binary").cast("string")


def examples(frame: DataFrame) -> str:
    rows = frame.limit(_EXAMPLES).collect()
    return ", ".join(repr(row[0] if len(row) == 1 else tuple(row)) for row in rows)


def such_as(frame: DataFrame, rows: Column) -> str:
    """Name the first few vertices or edges for which a condition holds."""
    keys = [name for name in ("id", "src", "dst") if name in frame.columns]
    return examples(frame.where(rows).select(*keys).orderBy(*keys))


def id_column(
    frame: DataFrame, name: str, table: str, as_string: bool = False
) -> tuple[Column, str, str]:
    """Return a column of ids, `int64` or `string`, and words for it in an error."""
    column, kind = find_column(frame, name, table)
    words = f"{name} of {table} is {kind.simpleString()}"
    if isinstance(kind, T.BinaryType):
        return F.lower(F.hex(column)), "string", words
    if isinstance(kind, T.StringType | T.VarcharType | T.CharType):
        return as_text(column), "string", words
    if as_string and isinstance(kind, T.AtomicType):
        return column.cast("string"), "string", words
    if isinstance(kind, T.IntegralType):
        return column.cast("long"), "int64", words
    if not isinstance(kind, T.DecimalType) or kind.scale:
        remedy = ", or pass --ids string" * isinstance(kind, T.AtomicType)
        raise InputError(
            f"Ids must be integers or strings, but {words}. Cast it to bigint{remedy}."
        )
    if kind.precision <= _LONG_DIGITS:
        return column.cast("long"), "int64", words
    refusal = input_error(
        f"{words}, and its id ", column.cast("string"), " exceeds 64 bits. Pass --ids string."
    )
    too_large = ~column.between(-(2**63), 2**63 - 1)
    return F.when(too_large, refusal).otherwise(column.cast("long")), "int64", words


def part_column(frame: DataFrame, table: str) -> Column:
    column, kind = find_column(frame, "part", table)
    if not isinstance(kind, T.IntegralType):
        raise InputError(f"part of {table} is {kind.simpleString()}. Cast it to an integer.")
    return column.alias("part")


def filtered(frame: DataFrame, condition: str | None, table: str) -> DataFrame:
    if condition is None:
        return frame
    try:
        kept = frame.where(condition)
        kept.selectExpr("1").schema  # noqa: B018  Or Connect would find a fault only later.
        return kept
    except SPARK_ERRORS as error:
        raise_if_outage(error)
        raise InputError(
            f"The filter {condition!r} does not work on {table}: {cause(error)}. "
            f"Its columns are {', '.join(frame.columns)}."
        ) from None
