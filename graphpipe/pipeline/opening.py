"""Work out which run a command means, take it over, and find its earlier work."""

import contextlib
import functools
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from graphpipe.blocks.journal import Journal, Keys
from graphpipe.errors import BusyError, DamageError, InputError, VanishedError
from graphpipe.format import layout
from graphpipe.format.lease import Lease
from graphpipe.format.manifest import Manifest, Start, find_manifest, read_manifest
from graphpipe.format.names import SCRATCH
from graphpipe.format.ownership import clear_work, has_work
from graphpipe.lifecycle import attempts
from graphpipe.lifecycle.apart import claim_tables
from graphpipe.lifecycle.attempts import Attempt
from graphpipe.lifecycle.catalog import Catalog
from graphpipe.lifecycle.delta import tables_with_rows
from graphpipe.lifecycle.turns import one_writer
from graphpipe.pipeline import identity
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.running import Pipeline
from graphpipe.pipeline.stages import STATISTICS
from graphpipe.reading.published import published_ids
from graphpipe.settings.models import Settings
from graphpipe.settings.schema import Schema
from graphpipe.spark.failures import explained
from graphpipe.spark.probe import check_executors
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.session import engine_of
from graphpipe.spark.warming import warming_up
from graphpipe.spark.work import Work
from graphpipe.stages.inputs.copying import freeze_frames
from graphpipe.stages.inputs.inputs import FOUND, Inputs, open_inputs
from graphpipe.storage.location import Location


@dataclass
class Opened:
    """A run that this process holds until `stack` closes."""

    spark: SparkSession
    stack: contextlib.ExitStack
    output: Location
    settings: Settings
    schema: Schema
    inputs: Inputs
    attempt: Attempt
    fingerprints: dict[str, str]
    """As the manifest has them."""
    unused: dict[str, list[str]]
    """By node type: the usual columns that the settings turn off."""
    manifest: Manifest | None = None
    """If the run is complete."""
    _leases: list[Lease] = field(default_factory=list)

    @property
    def run_id(self) -> str:
        return self.attempt.run_id

    def take(self, name: str) -> None:
        self._leases.append(self.stack.enter_context(Lease(self.output, name)))

    def check_held(self) -> None:
        for lease in self._leases:
            lease.check()

    def work_folder(self, name: str) -> Location:
        return layout.work_folder(self.output, self.settings.work_dir, name)

    @functools.cached_property
    def work(self) -> Work:
        return Work(self.spark, self._folder_to_use(), self.settings.block_edges)

    @functools.cached_property
    def runner(self) -> SparkRunner:
        return SparkRunner(self.work)

    @functools.cached_property
    def journal(self) -> Journal:
        whole = self.fingerprints["statistics_fingerprint"]  # Such work serves any start.
        since = None if self.settings.analytics else self.attempt.previous  # They need every row.
        of_statistics = identity.after(whole, since), whole
        by_name = {stage.__name__: of_statistics for stage in STATISTICS}
        keys = Keys(self.fingerprints["fingerprint"], by_name)
        return self.runner.resume(
            keys, layout.run_folder(self.output, self.run_id), self.check_held
        )

    @contextlib.contextmanager
    def pipeline(self, progress: Progress) -> Iterator[Pipeline]:
        """Leaves the work folder for a repeat, unless the input turns out to be bad."""
        work, journal, previous = self.work, self.journal, self.attempt.previous
        job = Pipeline(work, self.runner, self.settings, self.schema, self.inputs, progress)
        job.run_id, job.start = self.run_id, previous["run_id"] if previous else None
        try:
            with explained(work.folder), contextlib.ExitStack() as stack:
                stack.callback(work.files.settle)
                yield job
                self.runner.drop_copies()
        except DamageError as error:
            journal.discard(error)
            raise
        except VanishedError:
            raise
        except InputError:
            journal.audit()  # The input is not to blame for a damaged copy of it.
            clear_work(work.folder)
            self._unpin()
            raise

    def _unpin(self) -> None:
        """Let the next attempt see repaired input. Written rows keep a record, for prune."""
        if tables_with_rows(self.output, self.run_id):
            Attempt(run_id=self.run_id).record(self.output, "running")
        else:
            attempts.forget(self.output, self.run_id)

    def _folder_to_use(self) -> Location:
        """Take over what `graphpipe stats` did under its own id, if this run has done nothing."""
        other = identity.default_run_id(self.fingerprints["statistics_fingerprint"])
        ours, theirs = self.work_folder(self.run_id), self.work_folder(other)
        if other != self.run_id and not has_work(ours) and has_work(theirs):
            with contextlib.suppress(BusyError):
                self.take(other)
                return theirs
        return ours


def open_run(
    spark: SparkSession, stack: contextlib.ExitStack, settings: Settings, statistics: bool = False
) -> Opened:
    """With `statistics`, the command stops at those, and other settings do not count."""
    output, schema = Location.parse(settings.output), Schema.of(settings)
    if settings.analytics and not (statistics or schema.keeps_cut):
        engine_of(spark).require_graphframes()
    stack.enter_context(warming_up(spark))
    claim_tables(output, settings.tables)
    if settings.catalog_schema and not statistics:
        edge_types = [edge.name for edge in schema.edge_types]
        Catalog(spark, output, settings.catalog_schema, schema.nodes, edge_types).check()
    while True:
        with contextlib.ExitStack() as trial:
            run, chose_start = _identify(spark, trial, settings, statistics)
            if run.manifest or _begin(run, chose_start):
                run.stack = stack.enter_context(trial.pop_all())
                return run


def _begin(run: Opened, chose_start: bool) -> bool:
    """Record the attempt and find its work. Return False if the run must be worked out anew."""
    attempt, output = run.attempt, run.output
    _check_cluster(run.work, output)
    start = attempt.previous["run_id"] if attempt.previous and chose_start else None
    with one_writer(output) if start else contextlib.nullcontext():  # As `prune` decides.
        if start and not layout.manifest_file(output, start).exists():
            return False
        attempt.record(output, "running")
    if not run.journal.has("stage") and run.inputs.hashes and not run.inputs.tables:
        del attempt.inputs["hashes"]  # Those rows are gone, and the filter may now keep others.
        attempt.record(output, "running")
        return False
    return True


def _check_cluster(work: Work, output: Location) -> None:
    """A folder within the output is taken to be shared as that is."""
    apart = [layout.tables_folder(output), work.folder]
    apart = [folder for folder in apart if not str(folder).startswith(f"{output}/")]
    check_executors(work.spark, work.cores, [output, *apart])


def _identify(
    spark: SparkSession, stack: contextlib.ExitStack, settings: Settings, statistics: bool
) -> tuple[Opened, bool]:
    """Also say whether the run to start from was chosen just now."""
    output, schema = Location.parse(settings.output), Schema.of(settings)
    attempt, done = _attempt(output, settings, schema, statistics), None
    if settings.run_id and layout.manifest_file(output, settings.run_id).exists():
        done, attempt.inputs = read_manifest(output, settings.run_id), {}
    if chooses_start := attempt.settings is None:
        attempt.previous = _previous(output, settings.previous, done) if settings.previous else None
    if not statistics:
        attempt.settings = identity.digest(identity.shaping(settings, schema))

    unused = {
        name: [key for key in sorted(FOUND) if getattr(node, key) in ("", [])]
        for name, node in schema.nodes.items()
    }
    inputs = Inputs.recall(schema, attempt.inputs) or open_inputs(spark, schema, attempt.inputs)
    settings = settings.model_copy(update={"nodes": inputs.nodes})
    schema = Schema.of(settings, opened=True)
    identity.check_id_types(output, inputs.id_types, statistics)
    if not all(table.is_deterministic for table in inputs.tables.values()):
        inputs = freeze_frames(_scratch(spark, stack, output, settings), inputs)
    attempt.inputs = inputs.describe()

    fresh = identity.fingerprint(settings, schema, inputs)
    fingerprints = {
        "fingerprint": identity.after(fresh, attempt.previous),
        "fresh_fingerprint": fresh,
        "statistics_fingerprint": identity.fingerprint(settings, schema, inputs, statistics=True),
    }
    key = "statistics_fingerprint" if statistics else "fingerprint"
    attempt.run_id = settings.run_id or identity.default_run_id(fingerprints[key])
    if not (settings.run_id or statistics) and settings.previous == "latest" and attempt.previous:
        latest = find_manifest(output, attempt.previous["run_id"])
        if latest and latest["fresh_fingerprint"] == fresh:
            attempt.run_id, key = latest["run_id"], "fresh_fingerprint"

    opened = Opened(spark, stack, output, settings, schema, inputs, attempt, fingerprints, unused)
    opened.take(attempt.run_id)
    if layout.manifest_file(output, attempt.run_id).exists():
        opened.manifest = read_manifest(output, attempt.run_id)
        if opened.manifest.get(key) != fingerprints[key]:
            raise InputError(
                f"The run {attempt.run_id!r} in {output} is complete, and was made from other "
                "settings or input, or by another version. Choose another --run-id, or finish "
                "that run with `graphpipe publish`."
            )
    return opened, chooses_start


def open_scratch(
    spark: SparkSession,
    stack: contextlib.ExitStack,
    settings: Settings,
    progress: Progress,
    owned: bool = False,
) -> Pipeline:
    """Open the inputs for a command that makes no run. Unless `owned`, it has no use for owners."""
    with progress.stage("open"):
        stack.enter_context(warming_up(spark))
        if settings.analytics:
            engine_of(spark).require_graphframes()
        if not owned:
            unowned = {"assignment": None, "assignment_where": None}
            nodes = {name: node.model_copy(update=unowned) for name, node in settings.nodes.items()}
            settings = settings.model_copy(update={"nodes": nodes, "method": "label-propagation"})
        inputs = open_inputs(spark, Schema.of(settings), {})
        settings = settings.model_copy(update={"nodes": inputs.nodes})
        work = _scratch(spark, stack, Location.parse(settings.output), settings)
    schema = Schema.of(settings, opened=True)
    stack.callback((runner := SparkRunner(work)).drop_copies)
    return Pipeline(work, runner, settings, schema, inputs, progress)


def _attempt(output: Location, settings: Settings, schema: Schema, statistics: bool) -> Attempt:
    """Return the record that this command carries on, or a new one."""
    key = identity.digest(identity.shaping(settings, schema, statistics=True))
    found = Attempt.find(output, settings.run_id) if settings.run_id else None
    same = (None, identity.digest(identity.shaping(settings, schema)))
    if not (found and found.input_settings == key and (statistics or found.settings in same)):
        found = Attempt(run_id="", input_settings=key)
    if found.settings is None and settings.as_of:
        found.as_of = settings.as_of
    found.work = settings.work_dir and str(Location.parse(settings.work_dir))
    return found


def _previous(output: Location, wanted: str, done: Manifest | None) -> Start | None:
    """Return its `run_id` and `fingerprint`. Before the first run, `latest` means none."""
    if done and (wanted == done["settings"]["previous"]):
        return done["previous"]
    with one_writer(output):  # So that it is not pruned in between.
        if wanted == "latest":
            if not (published := published_ids(output)):
                return None
            wanted = published[0]
        manifest = read_manifest(output, wanted)
    return {"run_id": wanted, "fingerprint": manifest["fingerprint"]}


def _scratch(
    spark: SparkSession, stack: contextlib.ExitStack, output: Location, settings: Settings
) -> Work:
    """Return a work folder that ends with this command."""
    name = SCRATCH + uuid.uuid4().hex
    stack.enter_context(Lease(output, name))
    work = Work(spark, layout.work_folder(output, settings.work_dir, name), settings.block_edges)
    stack.enter_context(work.cleared())
    check_executors(spark, work.cores, [work.folder])
    return work
