"""Work out which run a command means, take it over, and find its earlier work."""

import contextlib
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

from pyspark.sql import SparkSession

from graphpipe.blocks.journal import Journal
from graphpipe.errors import BusyError, InputError, VanishedError
from graphpipe.pipeline import Pipeline
from graphpipe.progress import Progress
from graphpipe.publish import attempts, identity
from graphpipe.publish.attempts import Attempt
from graphpipe.publish.lease import Lease
from graphpipe.publish.runs import published_runs
from graphpipe.schema import Schema
from graphpipe.settings import Settings
from graphpipe.shards import layout
from graphpipe.sources.inputs import Inputs, open_inputs
from graphpipe.sources.stage import freeze_frames
from graphpipe.spark.work import Work
from graphpipe.storage import Location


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
    manifest: layout.Manifest | None = None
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

    @contextlib.contextmanager
    def pipeline(self, progress: Progress) -> Iterator[Pipeline]:
        """Leaves the work folder for a repeat, unless the input turns out to be bad."""
        keys = self.fingerprints["statistics_fingerprint"], self.fingerprints["fingerprint"]
        work = Work(self.spark, self._folder_to_use())
        try:
            with progress.stage("open"):
                self.attempt.record(self.output, "running")
                work.check_shared()
                shards = layout.run_folder(self.output, self.run_id)
                journal = Journal(work.folder, keys, shards, self.check_held)
            yield Pipeline(work, journal, self.settings, self.schema, self.inputs, progress, keys)
        except VanishedError:
            raise
        except InputError:
            with contextlib.suppress(OSError):  # It may be the work folder that is bad.
                work.folder.remove()
            attempts.forget(self.output, self.run_id)  # The next attempt must see mended input.
            raise

    def _folder_to_use(self) -> Location:
        """Take over what `graphpipe stats` did under its own id, if this run has done nothing."""
        other = identity.default_run_id(self.fingerprints["statistics_fingerprint"])
        own, theirs = self.work_folder(self.run_id), self.work_folder(other)
        if other != self.run_id and not own.files() and theirs.files():
            with contextlib.suppress(BusyError):
                self.take(other)
                return theirs
        return own


def open_run(
    spark: SparkSession, stack: contextlib.ExitStack, settings: Settings, statistics: bool = False
) -> Opened:
    """With `statistics`, the command stops at those, and other settings do not count."""
    output, schema = Location.parse(settings.output), Schema.of(settings)
    attempt, done = _attempt(output, settings, schema, statistics), None
    if settings.run_id and layout.manifest_file(output, settings.run_id).exists():
        done, attempt.inputs = layout.read_manifest(output, settings.run_id), {}
    if settings.previous and not statistics and attempt.settings is None:
        attempt.previous = _previous(spark, output, settings.previous, done)
    if not statistics:
        attempt.settings = identity.digest(identity.shaping(settings, schema))

    inputs = Inputs.recall(schema, attempt.inputs) or open_inputs(spark, schema, attempt.inputs)
    settings = settings.model_copy(update={"nodes": inputs.nodes})
    schema = Schema.of(settings, opened=True)
    identity.check_id_types(spark, output, inputs.id_types)
    if len(inputs.pins) < len(inputs.titles):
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
    if not settings.run_id and settings.previous == "latest" and attempt.previous:
        latest = layout.read_manifest(output, attempt.previous["run_id"])
        if latest["fresh_fingerprint"] == fresh:
            attempt.run_id, key = latest["run_id"], "fresh_fingerprint"

    opened = Opened(spark, stack, output, settings, schema, inputs, attempt, fingerprints)
    opened.take(attempt.run_id)
    if layout.manifest_file(output, attempt.run_id).exists():
        opened.manifest = layout.read_manifest(output, attempt.run_id)
        if opened.manifest[key] != fingerprints[key]:
            raise InputError(
                f"The run {attempt.run_id!r} in {output} is complete, and was made from other "
                "settings or input. Choose another --run-id."
            )
    return opened


def open_scratch(
    spark: SparkSession, stack: contextlib.ExitStack, settings: Settings, progress: Progress
) -> Pipeline:
    """Open the inputs for a command that makes no run, and so has no use for owners."""
    with progress.stage("open"):
        unowned = {"assignment": None, "assignment_where": None}
        nodes = {name: node.model_copy(update=unowned) for name, node in settings.nodes.items()}
        settings = settings.model_copy(update={"nodes": nodes, "method": "label-propagation"})
        inputs = open_inputs(spark, Schema.of(settings), {})
        settings = settings.model_copy(update={"nodes": inputs.nodes})
        work = _scratch(spark, stack, Location.parse(settings.output), settings)
    journal = Journal(work.folder, (), work.folder / "none")
    schema = Schema.of(settings, opened=True)
    return Pipeline(work, journal, settings, schema, inputs, progress, ("", ""))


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


def _previous(
    spark: SparkSession, output: Location, wanted: str, done: layout.Manifest | None
) -> dict[str, str] | None:
    """Return its `run_id` and `fingerprint`. Before the first run, `latest` means none."""
    if done and (wanted == done["settings"]["previous"]):
        previous: dict[str, str] | None = done["previous"]
        return previous
    if wanted == "latest":
        if not (published := published_runs(spark, output)):
            return None
        wanted = published[0]["run_id"]
    return {"run_id": wanted, "fingerprint": layout.read_manifest(output, wanted)["fingerprint"]}


def _scratch(
    spark: SparkSession, stack: contextlib.ExitStack, output: Location, settings: Settings
) -> Work:
    """Return a work folder that ends with this command."""
    name = layout.SCRATCH + uuid.uuid4().hex
    stack.enter_context(Lease(output, name))
    work = Work(spark, layout.work_folder(output, settings.work_dir, name))
    stack.enter_context(work.cleared())
    work.check_shared()
    return work
