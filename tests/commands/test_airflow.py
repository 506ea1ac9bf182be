"""The DAG on a real Airflow, which `scripts/airflow` installs in an environment of its own."""

import contextlib
import json
import sqlite3
import sys
from pathlib import Path

import pytest

import graphpipe
from tests.platforms import PLATFORM
from tests.processes import ROOT, finished
from tests.runs import assert_stores, assert_whole, delta, partition

pytestmark = [pytest.mark.ci, pytest.mark.classic("launch of Spark")]
VERSIONS = ["", "2.11"] if PLATFORM == "4.1" else [""]
"""Which Airflow runs `spark-submit` has nothing to do with which Spark that starts."""
EVENTS = ("asset_event", "dataset_event")
TASKS = ["stats", "partition", "verify", "publish", "prune"]


@pytest.fixture(params=VERSIONS, ids=lambda version: version or "newest")
def airflow(request, tmp_path_factory):
    """Give a function that runs the DAG for a date, and one that queries Airflow's database.

    Each test has its own: with no scheduler, an asset's name stays bound to its first output.
    """
    home = tmp_path_factory.mktemp("airflow")

    def run(date, master="local[*]", dag="", **config):
        usual = {"home": ROOT, "bin": Path(sys.executable).parent, "retry_minutes": 0}
        (home / "dag.yaml").write_text(json.dumps(usual | config, default=str))
        names = {
            "GRAPHPIPE_AIRFLOW_HOME": str(home),
            "GRAPHPIPE_AIRFLOW": request.param,
            "GRAPHPIPE_DAG": dag,
            "GRAPHPIPE_MASTER": master,
            "GRAPHPIPE_DAG_CONFIG": str(home / "dag.yaml"),
        }
        return finished(home / "log", [ROOT / "scripts/airflow", date], **names)

    def query(sql, *values):
        with contextlib.closing(sqlite3.connect(home / "airflow.db")) as database:
            return database.execute(sql, values).fetchall()

    return run, query


def tasks(query):
    """Return the state and the tries of each task of the newest run."""
    newest = "SELECT run_id FROM dag_run ORDER BY id DESC LIMIT 1"
    rows = query(f"SELECT task_id, state, try_number FROM task_instance WHERE run_id = ({newest})")
    return {task: (state, tries) for task, state, tries in rows}


def test_the_dag_publishes_a_run_and_emits_its_asset(airflow, tmp_path):
    (run, query), output, src, dst = airflow, tmp_path / "out", [1, 2, 3, 4], [2, 1, 4, 3]
    settings = {"edges": delta(tmp_path / "edges", src=src, dst=dst), "parts": 2}
    (tmp_path / "settings.yaml").write_text(json.dumps(settings | {"previous": "latest"}))
    status, log = run("2026-03-04", settings=tmp_path / "settings.yaml", output=output)
    assert status == 0, log
    assert tasks(query) == dict.fromkeys(TASKS, ("success", 1))
    assert "degrees: kept from earlier work" in log

    published = graphpipe.open(output)
    assert published.manifest["as_of"].startswith("2026-03-04")
    assert_whole(output, published)
    assert_stores(output, published, src, dst)
    ((events,),) = query(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name IN (?, ?)", *EVENTS
    )
    ((extra,),) = query(f"SELECT extra FROM {events}")
    assert json.loads(extra) == {"run_id": published.run_id}


@pytest.mark.parametrize("final", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_a_crash_is_retried_and_a_refusal_is_not(airflow, tmp_path, final):
    """The master is Kubernetes, where the provider would not find our `spark-submit`."""
    (run, query), submit = airflow, tmp_path / "spark-submit"
    submit.write_text(
        f'#!/bin/sh\necho "$*"\ncase "$*" in *partition.py*) exit {final};; esac\n'
        '! mkdir "$0.crashed"\n'
    )
    submit.chmod(0o755)
    _, log = run(
        f"2026-04-0{final}",
        "k8s://https://127.0.0.1:1",
        settings="unread",
        output=tmp_path / "é",
        bin=tmp_path,
    )
    assert "--master k8s://" in log
    assert "driverEnv.PATH" not in log
    states = tasks(query)
    assert (states["stats"], states["partition"]) == (("success", 2), ("failed", 1))
    assert states["publish"][0] == "upstream_failed"


@pytest.mark.parametrize("airflow", [""], indirect=True)
def test_the_refresh_switch_replaces_the_first_two_tasks(spark, airflow, tmp_path):
    (run, query), output = airflow, tmp_path / "out"
    settings = {
        "edges": delta(tmp_path / "edges", src=[1, 2], dst=[2, 1]),
        "vertices": delta(tmp_path / "vertices", id=[1, 2], label=[0, 0]),
        "parts": 1,
    }
    partition(spark, output, as_of="2026-05-01", **settings)
    delta(settings["vertices"], "overwrite", id=[1, 2], label=[1, 1])
    (tmp_path / "settings.yaml").write_text(json.dumps(settings | {"previous": "latest"}))
    status, log = run(
        "2026-05-02", settings=tmp_path / "settings.yaml", output=output, refresh=True
    )
    assert status == 0, log
    assert tasks(query) == dict.fromkeys(["refresh", *TASKS[2:]], ("success", 1))
    assert graphpipe.open(output).part(0).label().tolist() == [1, 1]


def test_training_follows_the_asset_and_is_retried(airflow, tmp_path):
    (run, query), made = airflow, tmp_path / "$HOME {{ ds }}; 'x"
    code = "import graphpipe, os, sys; os.path.isdir(p := sys.argv[1]) or os.mkdir(p) or exit(7)"
    options = {"settings": "unread", "output": tmp_path, "train": ["python", "-c", code, made]}
    status, log = run("2026-06-01", dag="graphpipe_nightly_training", **options)
    assert (status, tasks(query), made.is_dir()) == (0, {"train": ("success", 2)}, True), log
    kind = "asset" if query("SELECT 1 FROM sqlite_master WHERE name = 'asset'") else "dataset"
    both = f"dag_schedule_{kind}_reference a JOIN task_outlet_{kind}_reference b USING ({kind}_id)"
    assert query(f"SELECT a.dag_id, b.task_id FROM {both}") == [
        ("graphpipe_nightly_training", "publish")
    ]


BACKFILL = """import datetime, sys, types
import graphpipe_nightly as nightly
nightly.BaseHook.get_connection = lambda _: None
nightly.SparkSubmitOperator.execute = lambda own, _: print(own.task_id, *own.application_args[-2:])
from airflow.utils.types import DagRunType
day = datetime.datetime(2026, 3, 4, tzinfo=datetime.UTC)
for kind in (DagRunType.SCHEDULED, DagRunType.BACKFILL_JOB):
    run = types.SimpleNamespace(run_type=kind, logical_date=None, data_interval_end=day)
    for name in ("stats", "partition", "prune"):
        nightly.dag.get_task(name).execute({"dag_run": run})"""


def test_a_backfill_reads_the_tables_as_they_were(airflow, tmp_path, request):
    airflow[0]("--help", settings="unread", output=tmp_path)
    version = request.node.callspec.params["airflow"]
    program = [ROOT / f".venv-airflow{'-' * bool(version)}{version}/bin/python", "-c", BACKFILL]
    variables = {"PYTHONPATH": str(ROOT / "airflow_dags"), "AIRFLOW_HOME": str(tmp_path)}
    status, log = finished(tmp_path / "log", program, **variables)
    assert status == 0, log
    assert [line for line in log.splitlines() if "--read-at" in line] == [
        f"{name} --read-at 2026-03-04T00:00:00+00:00" for name in ("stats", "partition")
    ]
