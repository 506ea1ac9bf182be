"""An Airflow DAG: statistics, partition, verify, publish and prune, for one output folder.

With `refresh`, one task replaces the first two. It renews the latest run's features.
With `train`, a second DAG runs that command whenever the first has published.

It runs in Airflow's own environment, so it imports neither graphpipe nor Spark. It is configured
by the file that GRAPHPIPE_DAG_CONFIG names, or else by graphpipe_nightly.yaml beside it.
"""

import hashlib
import os
import re
import string
import subprocess
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import quote

import yaml
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.providers.common.compat.sdk import (
    DAG,
    AirflowException,
    AirflowFailException,
    AirflowNotFoundException,
    Asset,
    BaseHook,
    BaseOperator,
    Context,
    chain,
)
from airflow.providers.common.compat.version_compat import AIRFLOW_V_3_0_PLUS
from pydantic import BaseModel, Field

_FINAL = {"2": "bad options or input", "3": "refused by a gate"}
_READING = {"stats", "partition", "refresh"}


class Config(BaseModel, extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True):
    home: str
    settings: str
    output: str
    dag_id: str = "graphpipe_nightly"
    schedule: str = "0 2 * * *"
    connection: str = "spark_default"
    bin: str | None = None
    properties_file: str | None = None
    refresh: bool = False
    keep: int = Field(7, ge=1)
    retries: int = Field(2, ge=0)
    retry_minutes: float = Field(5, ge=0)
    train: list[str] = []

    @property
    def bin_folder(self) -> str:
        return self.bin or f"{self.home}/.venv/bin"

    @property
    def retrying(self) -> dict[str, Any]:
        return {"retries": self.retries, "retry_delay": timedelta(minutes=self.retry_minutes)}


def graphpipe_run_id(airflow_run_id: str) -> str:
    """Airflow's ids hold ':' and '+'. The hash keeps apart ids that differ only in such signs."""
    words = "-".join(re.findall(r"[A-Za-z0-9]+", airflow_run_id))[:100] or "run"
    return f"{words}-{hashlib.sha256(airflow_run_id.encode()).hexdigest()[:6]}"


class GraphpipeOperator(SparkSubmitOperator):
    """Runs in graphpipe's environment, and does not retry what would only fail again."""

    def __init__(self, *, bin_folder: str, **options: Any) -> None:
        super().__init__(**options)
        self.bin_folder = bin_folder

    def execute(self, context: Context) -> None:
        try:
            BaseHook.get_connection(self._conn_id)  # Without one, the provider would assume YARN.
        except AirflowNotFoundException:
            raise AirflowFailException(f"Add the Spark connection {self._conn_id!r}.") from None
        if self.task_id in _READING and (run := context["dag_run"]).run_type == "backfill":
            # The logical date can be the start of the run's interval. It was due at the end.
            due = run.data_interval_end or run.logical_date
            self.application_args = [*self.application_args, "--read-at", due.isoformat()]
        path = os.environ["PATH"]  # On Kubernetes, `env_vars` would not reach spark-submit.
        os.environ["PATH"] = os.pathsep.join([self.bin_folder, path])
        try:
            super().execute(context)
        except AirflowException as error:
            status = re.search(r"Error code is: (-?\d+)", str(error))  # It shows nowhere else.
            if status and status[1] in _FINAL:
                raise AirflowFailException(f"{_FINAL[status[1]]}; see the log above.") from error
            raise
        finally:
            os.environ["PATH"] = path
        for asset in self.outlets:
            run_id = graphpipe_run_id(context["run_id"])
            context["outlet_events"][asset].extra = {"run_id": run_id}


class TrainOperator(BaseOperator):
    """Runs a command in graphpipe's clone and environment, with no shell."""

    def __init__(self, *, config: Config, **options: Any) -> None:
        super().__init__(**options)
        self.config = config

    def execute(self, context: Context) -> None:
        path = os.pathsep.join([os.path.abspath(self.config.bin_folder), os.environ["PATH"]])
        with subprocess.Popen(
            self.config.train,
            cwd=self.config.home,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        ) as self._process:
            for line in self._process.stdout or ():
                self.log.info("%s", line.rstrip())
        if status := self._process.returncode:
            raise AirflowException(f"The command ended with status {status}; see the log above.")

    def on_kill(self) -> None:
        self._process.terminate()


def _task(config: Config, job: str, arguments: list[str], **options: Any) -> GraphpipeOperator:
    return GraphpipeOperator(
        task_id=job,
        name=f"graphpipe-{job}",
        conn_id=config.connection,
        application=f"{config.home}/jobs/{job}.py",
        application_args=arguments,
        bin_folder=config.bin_folder,
        properties_file=config.properties_file,
        **config.retrying,
        **options,
    )


def _asset(config: Config) -> Asset:
    """Airflow takes only ASCII in a URI. Version 2 calls this a dataset, and gives it no name."""
    uri = quote(config.output, safe=f"{string.punctuation} ")
    return Asset(name=config.dag_id, uri=uri) if AIRFLOW_V_3_0_PLUS else Asset(uri)


def build(config: Config) -> DAG:
    run = ["--run-id", "{{ graphpipe_run_id(run_id) }}"]
    as_of = ["--as-of", "{{ (dag_run.logical_date or dag_run.run_after).isoformat() }}"]
    settings = ["--config", config.settings, *run, *as_of]
    whole = [*settings, "--output", config.output]
    making = {"stats": whole, "partition": [*whole, "--no-publish"]}
    if config.refresh:
        making = {"refresh": [config.output, "--from", "latest", *settings, "--no-publish"]}
    with DAG(
        config.dag_id,
        schedule=config.schedule,
        start_date=datetime(2020, 1, 1),
        catchup=False,
        max_active_runs=1,
        user_defined_macros={"graphpipe_run_id": graphpipe_run_id},
    ) as dag:
        chain(
            *(_task(config, job, arguments) for job, arguments in making.items()),
            _task(config, "verify", [config.output, *run]),
            _task(config, "publish", [config.output, *run], outlets=[_asset(config)]),
            _task(config, "prune", [config.output, "--keep", str(config.keep)]),
        )
    return dag


def build_training(config: Config) -> DAG:
    """It is given no run id: after a backfill, `LATEST` is still the run to train on."""
    with DAG(
        f"{config.dag_id}_training",
        schedule=[_asset(config)],
        start_date=datetime(2020, 1, 1),
        catchup=False,
        max_active_runs=1,
    ) as dag:
        TrainOperator(task_id="train", config=config, **config.retrying)
    return dag


_file = Path(os.environ.get("GRAPHPIPE_DAG_CONFIG") or Path(__file__).with_suffix(".yaml"))
_config = Config.model_validate(yaml.safe_load(_file.read_bytes()))
dag = build(_config)
training = build_training(_config) if _config.train else None
