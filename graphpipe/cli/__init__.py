"""The command line: parse it, call one command, and turn errors into exit statuses."""

import argparse
import sys
from collections.abc import Collection, Sequence

from graphpipe.errors import GraphpipeError, needing
from graphpipe.importing.options import ImportOptions
from graphpipe.settings.affects import Affects, affecting
from graphpipe.settings.models import (
    OF_THE_CUT,
    OWNERS,
    PLAIN_EDGES,
    PLAIN_NODES,
    Model,
    Places,
    RefreshSettings,
    Settings,
)
from graphpipe.settings.plan import PlanOptions
from graphpipe.version import __version__

_INTERRUPTED = 130
_OF_RUNS = affecting(Settings, Affects.RUN) | OWNERS
"""The flags that mean nothing to a command that makes no run."""
_OF_SHARDS = {"output", "tables", "analytics", "landmarks", "pagerank_error"}


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(arguments))
    from graphpipe.cli import commands  # Its imports are slow, and --help needs none of them.

    try:
        with needing("spark", "This command"):
            getattr(commands, options.pop("command"))(**options)
    except (GraphpipeError, OSError) as error:  # Storage may be missing, forbidden or out of reach.
        print(f"Error: {error}", file=sys.stderr, flush=True)
        return error.exit_status if isinstance(error, GraphpipeError) else 1
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "graphpipe", description="Partition graphs on Spark for GNN training.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, text: str, folder: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        if folder:
            added.add_argument("output", metavar="DIR", help="The job's output folder.")
        return added

    _add_settings(command("partition", "Partition a graph from Delta tables into CSR shards."))
    _add_settings(command("stats", "Write the degree and skew tables. It needs no --parts."))
    refresh = command("refresh", "Give a run today's features, labels and splits.", folder=True)
    refresh.add_argument(
        "--from",
        dest="start",
        metavar="RUN|latest",
        required=True,
        help="The run whose owners, ids and edges stay.",
    )
    _add_settings(refresh, OF_THE_CUT, RefreshSettings)
    assign = command("assign", "Stop at the cut: write a Delta table of id and part.")
    _add_settings(assign, (_OF_RUNS | _OF_SHARDS) - {"parts", "method", *OWNERS})
    assign.add_argument("--output", metavar="TABLE", help="The table: a path, URI or catalog name.")
    export = command("export", "Write a run for another tool, without Spark.", folder=True)
    export.add_argument("folder", metavar="FOLDER", help="A new folder: a path or URI.")
    export.add_argument("--to", choices=["dgl"], required=True, help="dgl also serves GraphStorm.")
    export.add_argument("--run-id", metavar="ID", help="By default, the latest run.")
    analyze = command("analyze", "Write PageRank, components and distances to Delta tables.")
    _add_settings(analyze, _OF_RUNS | {"hub_degree", "imbalance", "balance", "driver_edges"})
    plan = command("plan", "Compare part counts and methods, and their network time.")
    _add_fields(plan, PlanOptions)
    plan.add_argument("--json", action="store_true")
    _add_settings(plan, _OF_RUNS | {"tables"})
    importer = command("import", "Turn an edge or vertex list into a Delta table.")
    importer.set_defaults(command="import_")
    importer.add_argument(
        "file",
        metavar="FILE",
        help="Text, Matrix Market or Parquet: a file, an archive, a folder or a quoted pattern.",
    )
    importer.add_argument("table", metavar="TABLE", help="The Delta table's path or URI.")
    _add_fields(importer, ImportOptions)
    demo = command("demo", "Generate a small graph and partition it.")
    demo.add_argument("folder", metavar="DIR", nargs="?", default="graphpipe-demo")
    publish = command("publish", "Publish a run that was left complete.", folder=True)
    publish.add_argument("--run-id", metavar="ID", required=True)
    publish.add_argument("--force", action="store_true", help="Even if a gate refused it.")
    runs = command("runs", "List the runs and their figures, without Spark.", folder=True)
    runs.add_argument("--json", action="store_true")
    prune = command("prune", "Remove old runs, and the remains of failed ones.", folder=True)
    which = prune.add_mutually_exclusive_group(required=True)
    which.add_argument("--keep", metavar="N", type=int, help="The published runs to keep.")
    which.add_argument("--run-id", metavar="ID", help="Remove just this run.")
    prune.add_argument(
        "--force",
        action="store_true",
        help="Even a run that is open and, with --run-id, the latest.",
    )
    prune.add_argument(
        "--wait-days",
        metavar="X",
        type=float,
        default=7,
        help="For an unpublished run. (default: 7)",
    )
    verify = command("verify", "Check a run's files and invariants, without Spark.", folder=True)
    verify.add_argument("--run-id", metavar="ID", help="By default, the latest run.")
    check = command("check", "Tell in a minute whether this Spark can run the job.")
    check.add_argument("--config", metavar="FILE", help="The job's YAML, for its folders.")
    _add_fields(check, Places)
    setup = command("setup", "Add the Delta and GraphFrames jars to this environment's Spark.")
    setup.add_argument("--s3", action="store_true", help="Also Hadoop's S3 client: up to 640 MB.")
    return parser


def _add_settings(
    parser: argparse.ArgumentParser, without: Collection[str] = (), model: type[Model] = Settings
) -> None:
    parser.add_argument("--config", metavar="FILE", help="YAML with any settings. Flags win.")
    for name, (_, metavar, text) in (PLAIN_EDGES | PLAIN_NODES).items():
        if name not in without:
            parser.add_argument(_flag(name), metavar=metavar, help=text)
    _add_fields(parser, model, without)


def _add_fields(
    parser: argparse.ArgumentParser, model: type[Model], without: Collection[str] = ()
) -> None:
    """Make a flag of every described field. Values stay text, for the model to check."""
    for name, field in model.model_fields.items():
        if name in without or not field.description:
            continue
        text = field.description.replace("%", "%%")
        if field.annotation in (bool, bool | None):
            switch = "store_true" if name.startswith("no_") else argparse.BooleanOptionalAction
            parser.add_argument(_flag(name), action=switch, default=None, help=text)
        else:
            plain = field.is_required() or field.default in (None, [])
            text += "" if plain else f" (default: {field.default})"
            parser.add_argument(_flag(name), metavar=field.title, help=text)


def _flag(setting: str) -> str:
    return "--" + setting.replace("_", "-")
