"""The stages of a refresh, which keeps a run's cut and writes its vertices' values anew."""

import dataclasses
from collections.abc import Container
from dataclasses import dataclass

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from graphpipe.errors import InputError
from graphpipe.format import layout
from graphpipe.format.arrays import PartFile
from graphpipe.format.attributes import TRAIN, Attributes
from graphpipe.format.layout import Table
from graphpipe.format.manifest import FileRecords, Manifest
from graphpipe.format.ownership import clear_drafts, clear_shards
from graphpipe.lifecycle.delta import read_table, tables_with_rows
from graphpipe.lifecycle.runs import run_rows
from graphpipe.pipeline.rows import parts_table
from graphpipe.pipeline.running import Pipeline
from graphpipe.pipeline.stages import shard_files
from graphpipe.pipeline.tables import Rows, write_tables
from graphpipe.settings.models import ANALYTICS, RefreshSettings
from graphpipe.stages.degrees.columns import HAS_ROW, LISTED
from graphpipe.stages.features.fitting import Earlier
from graphpipe.stages.features.nodes import (
    NodeAttributes,
    check_timeline,
    checked_attributes,
    with_drawn_split,
)
from graphpipe.stages.inputs.copying import blaming
from graphpipe.stages.inputs.inputs import Input
from graphpipe.stages.inputs.labels import is_negative, with_missing_labels
from graphpipe.stages.inputs.stage import narrowed
from graphpipe.stages.refresh.matching import ODD, Match, check_match, match_vertices
from graphpipe.stages.refresh.renewing import expected_attributes, with_room_for_old_rows
from graphpipe.stages.shards.carrying import OldRows, carry_files
from graphpipe.stages.shards.nodes import GLOBAL_ID, NodeFiles, write_attributes
from graphpipe.stages.shards.numbering import Offsets
from graphpipe.stages.shards.vertices import NodeWriter, id_ranges_for
from graphpipe.storage.delta_tables import snapshot

_COPIED = (Table.SKEW, Table.DEGREE_HISTOGRAM, Table.DROPPED_EDGES, Table.EDGES, Table.VERTICES)


@dataclass(frozen=True)
class Rewritten:
    files: list[FileRecords]
    training: np.ndarray
    """Both are by part."""


@dataclass(kw_only=True)
class Refresh(Pipeline):
    settings: RefreshSettings
    base: Manifest
    """Of the run that is refreshed."""

    @property
    def scores(self) -> list[str]:
        """The features that came from analytics."""
        return [ANALYTICS[name] for name in self.settings.analytics]

    def _table(self, name: str) -> Input | None:
        table = self.inputs.tables.get(key := f"nodes/{name}")
        return table and narrowed(self.schema, key, table)

    def _vertices(self, name: str) -> DataFrame:
        """Return the base run's `id`, `global_id` and `has_row`."""
        settings, table = self.base["settings"], Table.VERTICES.of(name)
        if (rows := read_table(self.work.spark, self.output, table)) is None:
            raise self._lacking(table)
        had_table = settings["nodes"][name]["table"] is not None
        had_row = F.lit(had_table and settings["unknown_vertices"] != "add")
        has_row = F.coalesce(HAS_ROW, had_row) if HAS_ROW in rows.columns else had_row
        of_base = rows.where(F.col("run_id") == self.base["run_id"])
        return of_base.select("id", GLOBAL_ID, has_row.alias(HAS_ROW))

    def _lacking(self, table: str) -> InputError:
        return InputError(
            f"The table {table} lacks rows of the run {self.base['run_id']!r}. Restore them, or "
            "run `graphpipe partition`."
        )

    def _files(
        self, name: str, stored: Attributes, keeps: bool = False
    ) -> tuple[list[NodeFiles], Offsets]:
        entry, old = self.base["node_types"][name], OldRows(self.output, self.base["run_id"], name)
        files = NodeFiles(name, entry["id_type"], {}, stored, old if keeps else None)
        return [files], Offsets(np.array([entry["offsets"]]))

    def match(self) -> dict[str, Match]:
        """Node types that have no vertices, or nothing to renew, are left out."""
        metrics = self.base["metrics"]
        self.work.size_shuffles(2 * metrics["vertices"])
        self.expect(metrics["vertices"] + metrics["edges"])
        names = [
            name
            for name, node in self.schema.nodes.items()
            if self.base["node_types"][name]["count"]
            and (node.table is not None or node.split or self.base["node_types"][name]["splits"])
        ]
        return self.checkpointed(lambda: {n: self._match(n) for n in names}, dict[str, Match])

    def _match(self, name: str) -> Match:
        work, schema, old = self.work, self.schema, self.base["node_types"][name]
        vertices, table = self._vertices(name), self._table(name)
        rows = table.frame if table else vertices.select("id")
        rows = with_drawn_split(rows, schema, name)
        expected = expected_attributes(rows, schema.nodes[name], old)
        rows = with_missing_labels(rows.withColumn(ODD, is_negative(rows).eqNullSafe(True)))
        id_ranges = id_ranges_for(work, *self._files(name, expected or Attributes()))
        work.expect_rows_of(rows)
        with blaming(work, table):
            match = match_vertices(self.runner, name, vertices, rows, expected, id_ranges)
        if match.count("vertices") != old["count"]:
            raise self._lacking(Table.VERTICES.of(name))
        check_match(work, match, table.title if table else name, self.base["run_id"], self.settings)
        if match.stored or not (table and match.count("unknown")):
            return match
        known = table.frame.join(match.ids(work, "vertices").hint("shuffle_hash"), "id", "semi")
        return dataclasses.replace(match, known=work.write(f"matched/{name}/known", known))

    def check(self) -> dict[str, NodeAttributes]:
        return {name: self._attributes(name, match) for name, match in self[Refresh.match].items()}

    def _attributes(self, name: str, match: Match) -> NodeAttributes:
        """Unless they were as expected, check them as the partition job does."""
        if match.stored:
            return NodeAttributes(match.stored, None)
        old = self.base["node_types"][name]
        work, schema = self.work, self.schema
        frame, title = match.ids(work, "vertices"), name
        with blaming(work, table := self._table(name)):
            if table:
                work.expect_rows_of(table.frame)
                frame, title = work.read(match.known) if match.known else table.frame, table.title
            if match.count("rowless"):
                frame = frame.unionByName(match.ids(work, "rowless"), allowMissingColumns=True)
                title += ", with the vertices added from edges,"
            node = checked_attributes(frame, schema, name, title)
            node = node.transformed(schema, name, Earlier.of(old))
        timed = [entry["time"] for entry in self.base["edge_types"].values() if "time" in entry]
        check_timeline(name, node.stored, (bool(own["unit"]) for own in timed))
        if not (lost := match.count("lost")):
            return node
        kept = (
            f"{lost:,} {name} vertices have no row in {title}, and keep their old features, "
            "labels and splits."
        )
        node = with_room_for_old_rows(node, old, name)
        return dataclasses.replace(node, warnings=[*node.warnings, kept])

    def shards(self) -> Rewritten:
        matches, nodes = self[Refresh.match], self[Refresh.check]
        folder = layout.run_folder(self.output, self.run_id)
        work, runner, base = self.work, self.runner, self.base

        def write() -> Rewritten:
            clear_shards(folder)  # What a failed attempt left.
            files = [
                {path: record for path, record in records.items() if self._is_carried(path, nodes)}
                for records in base["files"].values()
            ]
            runner.report("linking or copying the edges", 0, 0.3)
            carry_files(runner, layout.run_folder(self.output, base["run_id"]), folder, files)
            runner.report("writing the vertices", 0.3)
            training = np.zeros(base["parts"], np.int64)
            for name, match in matches.items():
                types, offsets = self._files(name, nodes[name].stored, match.count("lost") > 0)
                writer = NodeWriter(runner, types, offsets, folder, files)
                if match.sent:
                    training += writer.write(match.sent, write_attributes)
                else:
                    training += writer.attributes([nodes[name].frame], [work.read(match.vertices)])
            clear_drafts(folder)
            return Rewritten(files, training)

        return self.checkpointed(write, Rewritten, lambda rewritten: shard_files(rewritten.files))

    def _is_carried(self, path: str, renewed: Container[str]) -> bool:
        paths, array, member = PartFile.of(path)
        is_score = array is not None and array.name == "features" and member in self.scores
        return is_score or not (paths.name in renewed and array and array.is_renewed)

    def tables(self) -> dict[str, np.ndarray]:
        """Return the columns of the table `parts`."""
        base_id = self.base["run_id"]
        matches, rewritten = self[Refresh.match], self[Refresh.shards]
        held = tables_with_rows(self.output, base_id)
        frames: dict[str, Rows]
        frames = {name: base_id for name in held if name.partition("/")[0] in _COPIED}
        folder = layout.table_folder(self.output, Table.PARTS)
        rows = snapshot(folder).where(run_id=base_id).rows() if Table.PARTS in held else []
        rows.sort(key=lambda row: row["part"])
        if len(rows) != self.base["parts"]:
            raise self._lacking(Table.PARTS)
        columns = {n: [row[n] for row in rows] for n in rows[0] if n not in ("part", "run_id")}
        parts = {name: np.array(values) for name, values in columns.items() if None not in values}
        parts[TRAIN] = rewritten.training
        parts["bytes"] = np.array(
            [sum(f["size"] for f in records.values()) for records in rewritten.files]
        )
        frames[Table.PARTS] = parts_table(parts)
        if "add" in (self.settings.unknown_vertices, self.base["settings"]["unknown_vertices"]):
            frames |= {
                Table.VERTICES.of(n): self._marked(n, match)
                for n, match in matches.items()
                if self._table(n)
            }
        write_tables(self.runner, self.output, self.run_id, frames)
        return parts

    def _marked(self, name: str, match: Match) -> DataFrame:
        """Some vertices that were added from edges may have a row by now."""
        has_row = (F.col(HAS_ROW) | (F.col(LISTED) > 0)).alias(HAS_ROW)
        marks = self.work.read(match.vertices).select("id", has_row)
        rows = run_rows(
            marks.sparkSession, self.output, Table.VERTICES.of(name), self.base["run_id"]
        )
        return rows.drop("run_id", HAS_ROW).join(marks.hint("shuffle_hash"), "id")
