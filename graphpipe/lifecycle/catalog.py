"""Register an output's tables in a catalog's schema, with views of the latest published run.

A view picks its run when it is read, so it follows `publish` and `prune` by itself.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from urllib.parse import unquote

from pyspark.sql import SparkSession

from graphpipe.errors import GraphpipeError, InputError
from graphpipe.format.layout import BY_TYPE, Table, has_commit, table_folder, tables_folder
from graphpipe.lifecycle.turns import one_writer
from graphpipe.spark import sql
from graphpipe.spark.failures import SPARK_ERRORS, cause, raise_if_outage
from graphpipe.spark.session import side_by_side
from graphpipe.storage.location import Location

LATEST = "_latest"
_COMMENT = "The latest run that graphpipe has published"
_PLAIN = {"node", "node__to__node"}


def catalog_name(table: str) -> str:
    """`vertices/user` is `vertices_user`, and a plain graph's `vertices/node` is `vertices`."""
    kind, _, type_name = table.partition("/")
    return (
        kind
        if not type_name or type_name in _PLAIN
        else f"{kind}_{type_name}".replace("-", "_").lower()
    )


def ends_with_spark(spark: SparkSession, schema: str) -> bool:
    """Say if a schema is in the catalog that a plain Spark keeps in its memory."""
    try:
        catalog = schema.rpartition(".")[0] or spark.catalog.currentCatalog()
        kept = spark.conf.get("spark.sql.catalogImplementation")
        plugin = spark.conf.get("spark.sql.catalog.spark_catalog") or ""
    except SPARK_ERRORS:
        return False
    return (catalog, kept) == ("spark_catalog", "in-memory") and plugin.endswith(".DeltaCatalog")


class Catalog:
    def __init__(
        self,
        spark: SparkSession,
        output: Location,
        schema: str,
        node_types: Iterable[str],
        edge_types: Iterable[str],
    ) -> None:
        self._spark, self._output, self._schema = spark, output, schema
        nodes, edges = list(node_types), list(edge_types)
        typed = [k.of(name) for k in BY_TYPE for name in (edges if k == Table.EDGES else nodes)]
        self._tables = [*(str(table) for table in Table if table not in BY_TYPE), *typed]

    def check(self) -> None:
        """Make the schema, and refuse at once what would fail or do harm after the job."""
        if (folder := tables_folder(self._output)).is_volume:
            raise InputError(
                f"A catalog cannot register tables in a volume, as {folder} is. Choose a new "
                "--output, with --tables in an external location."
            )
        names = [catalog_name(table) + end for table in self._tables for end in ("", LATEST)]
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"Two tables or views would be named {twice[0]}. Rename a type.")
        with self._failing_as(InputError):
            self._prepared()

    def register(self) -> None:
        """Call this once a run is published. It is safe to repeat."""
        with self._failing_as(GraphpipeError), one_writer(self._output):
            held = self._prepared()
            present = [t for t in self._tables if has_commit(table_folder(self._output, t))]
            self._add(present[0], held)  # The others' views read `runs`.
            with side_by_side(self._spark) as submit:
                for job in [submit(self._add, table, held) for table in present[1:]]:
                    job.result()

    @contextmanager
    def _failing_as(self, kind: type[GraphpipeError]) -> Iterator[None]:
        try:
            yield
        except SPARK_ERRORS as error:
            raise_if_outage(error)
            raise kind(
                f"Cannot register tables in {self._schema}: {cause(error)}. Get the right to make "
                "tables and views there and repeat the command, or change --catalog-schema."
            ) from None

    def _name(self, *within: str) -> str:
        return sql.identifier(*self._schema.split("."), *within)

    def _prepared(self) -> set[str]:
        """Return the names in the schema, of which those that we use are ours."""
        if not self._spark.catalog.databaseExists(self._name()):
            self._spark.sql(f"CREATE SCHEMA IF NOT EXISTS {self._name()}")
        rows = self._spark.sql(f"SHOW TABLES IN {self._name()}").collect()
        held = {row["tableName"].lower() for row in rows if not row["isTemporary"]}
        with side_by_side(self._spark) as submit:
            for job in [submit(self._check_ours, table, held) for table in self._tables]:
                job.result()
        return held

    def _check_ours(self, table: str, held: set[str]) -> None:
        name, folder = catalog_name(table), table_folder(self._output, table)
        if name in held:
            place = self._details(name).get("Location", "")
            if not any(_is_at(text, folder) for text in (place, unquote(place))):
                raise self._taken(name)
        if name + LATEST in held and self._details(name + LATEST).get("Comment") != _COMMENT:
            raise self._taken(name + LATEST)

    def _details(self, name: str) -> dict[str, str]:
        rows = self._spark.sql(f"DESCRIBE TABLE EXTENDED {self._name(name)}").collect()
        return {row[0]: row[1] for row in rows}

    def _taken(self, name: str) -> InputError:
        return InputError(
            f"{self._schema}.{name} exists, and is not of {self._output}. Drop it, or give each "
            "output a --catalog-schema of its own."
        )

    def _add(self, table: str, held: set[str]) -> None:
        name, place = catalog_name(table), sql.literal(table_folder(self._output, table).spark)
        if name not in held:
            self._spark.sql(f"CREATE TABLE {self._name(name)} USING delta LOCATION {place}")
        view, newest = self._name(name + LATEST), "as_of DESC, published_at DESC, run_id DESC"
        query = (
            f"SELECT * FROM {self._name(name)} WHERE run_id = "
            f"(SELECT run_id FROM {self._name(Table.RUNS)} ORDER BY {newest} LIMIT 1)"
        )
        if name + LATEST in held:  # This takes in new columns, and keeps the view's grants.
            self._spark.sql(f"ALTER VIEW {view} AS {query}")
        else:
            self._spark.sql(f"CREATE VIEW {view} COMMENT '{_COMMENT}' AS {query}")


def _is_at(text: str, folder: Location) -> bool:
    """A catalog writes `file:/a` for `/a`, and fills in HDFS's host."""
    if not folder.root:
        return text.removeprefix("file:").strip("/") == folder.path.strip("/")
    found = Location.parse(text)
    return found.uri == folder.uri or (found.kind, found.path) == ("hdfs", folder.path)
