"""Run a job's stages in order, and keep their results.

A *stage* is a function of the `Pipeline`. Its name is the one in the progress, the journal and
the manifest. A job is a list of stages.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, cast

from graphpipe.blocks.journal import Files
from graphpipe.blocks.parquet import CHECKS_PAGES
from graphpipe.pipeline.progress import Progress
from graphpipe.settings.models import Settings
from graphpipe.settings.schema import Schema
from graphpipe.spark.runner import SparkRunner
from graphpipe.spark.work import Work
from graphpipe.stages.inputs.inputs import Inputs
from graphpipe.storage.location import Location

T = TypeVar("T")
SMALL_GRAPH = 1_000_000


@dataclass
class Pipeline:
    work: Work
    runner: SparkRunner
    settings: Settings
    schema: Schema
    """Once the vertices are counted, it also says which of their types are balanced."""
    inputs: Inputs
    progress: Progress
    run_id: str = ""
    start: str | None = None
    """The run in the output that this one starts from."""
    results: dict[str, Any] = field(default_factory=dict)

    def run(self, stages: Iterable[Callable[[Self], object]]) -> None:
        self.runner.report = self.progress.report
        for stage in stages:
            with self.progress.stage(stage.__name__):
                self[stage] = stage(self)

    def __getitem__(self, stage: Callable[[Self], T]) -> T:
        """Return the result of an earlier stage."""
        return cast(T, self.results[stage.__name__])

    def __setitem__(self, stage: Callable[[Self], T], result: T) -> None:
        self.results[stage.__name__] = result

    def checkpointed(
        self, work: Callable[[], T], kind: type[T], written: Callable[[T], Files] = lambda _: {}
    ) -> T:
        """Do the current stage's work, unless an attempt that crashed has left its result."""
        journal, name = self.runner.journal, self.progress.current

        def checked() -> T:
            result = work()
            if journal and not CHECKS_PAGES:
                journal.audit()
            return result

        if journal and journal.has(name):
            self.progress.report("kept from earlier work")
        return self.runner.checkpoint(name, checked, kind, written)

    def expect(self, rows: int) -> None:
        """Steps over few edges and vertices run on the driver, if it may hold them."""
        self.runner.on_driver = rows <= min(SMALL_GRAPH, self.settings.driver_edges)

    @property
    def output(self) -> Location:
        return Location.parse(self.settings.output)
