"""The refresh job: a new run with an earlier run's cut, and today's features, labels and splits."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import SparkSession

from graphpipe.format import layout
from graphpipe.format.manifest import Manifest, find_manifest, read_manifest
from graphpipe.format.names import is_run_id
from graphpipe.lifecycle.attempts import Attempt
from graphpipe.pipeline.closing import close_run
from graphpipe.pipeline.describe import describe_refreshed
from graphpipe.pipeline.opening import Opened, open_run
from graphpipe.pipeline.progress import Progress
from graphpipe.pipeline.refreshing import Refresh
from graphpipe.pipeline.running import Pipeline
from graphpipe.reading.published import published_id
from graphpipe.report.page import Figures
from graphpipe.report.summary import Outcome
from graphpipe.settings.models import RefreshSettings
from graphpipe.settings.refresh import refresh_settings
from graphpipe.spark.session import borrowed, engine_of
from graphpipe.stages.inputs.inputs import with_frames
from graphpipe.storage.location import Location

_STAGES = Refresh.match, Refresh.check, Refresh.shards, Refresh.tables


@dataclass(frozen=True)
class Request:
    output: str
    start: str
    """A run's id, or `latest`."""
    given: Mapping[str, Any]
    """The flags and the settings file."""

    def base(self) -> Manifest:
        """Return the run to take the settings from. A repeat keeps the first attempt's."""
        output, run_id = Location.parse(self.output), str(self.given.get("run_id", ""))
        layout.check_is_output(output)
        done = find_manifest(output, run_id) if is_run_id(run_id) else None
        if done and "cut" in done["settings"] and done["settings"]["previous"] == self.start:
            return done  # Its own start may have been pruned since.
        if self.start != "latest":
            return read_manifest(output, self.start)
        begun = Attempt.find(output, run_id) if is_run_id(run_id) else None
        earlier = begun and begun.previous and find_manifest(output, begun.previous["run_id"])
        return earlier or read_manifest(output, published_id(output, None))

    def settings(self, base: Manifest) -> RefreshSettings:
        return refresh_settings(base, self.output, self.start, self.given)


def run_refresh(spark: SparkSession, request: Request, quiet: bool = False) -> Outcome:
    progress = Progress(["open", *_STAGES, "publish"], engine_of(spark), quiet)
    with borrowed(spark), contextlib.ExitStack() as stack:
        with progress.stage("open"):
            base = request.base()
            run = open_run(spark, stack, request.settings(base))
            while (
                not run.manifest
                and (start := run.attempt.previous)
                and start["run_id"] != base["run_id"]
            ):
                stack.close()  # `latest` has moved on, so the settings may be others.
                base = read_manifest(run.output, start["run_id"])
                run = open_run(spark, stack, request.settings(base))
        return close_run(run, progress, functools.partial(_build, base))


def _build(base: Manifest, run: Opened, pipeline: Pipeline) -> tuple[Manifest, Figures]:
    refresh = Refresh(**vars(pipeline), base=base)
    refresh.inputs = with_frames(run.spark, run.schema, run.inputs)
    refresh.run(_STAGES)
    return describe_refreshed(run, refresh), Figures(refresh[Refresh.tables])
