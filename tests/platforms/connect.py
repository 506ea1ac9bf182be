"""A Spark Connect server on loopback, and a front for it that is as strict as a serverless one."""

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

from benchmarks.seaweed import free_ports
from tests.processes import ROOT, SPARK, java_home, started, wait_for

_SETTINGS = {
    "spark.connect.grpc.binding.address": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # The rest only make small jobs quicker.
    "spark.sql.adaptive.enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
    "spark.python.unix.domain.socket.enabled": "true",
    "spark.python.daemon.module": "graphpipe.spark.daemon",
}


@contextlib.contextmanager
def serving(folder, settings=None, jars=(), **variables):
    """Yield its URL."""
    (port,), log, logging = free_ports(1), folder / "server.log", folder / "server.properties"
    quiet = (ROOT / "graphpipe/spark/log4j2.properties").read_text()
    name = "org.apache.spark.sql.connect.service.SparkConnectServer"
    logging.write_text(f"{quiet}logger.start.name = {name}\nlogger.start.level = info\n")
    own = {"spark.connect.grpc.binding.port": port, "spark.sql.warehouse.dir": folder / "warehouse"}
    command = [SPARK / "bin/spark-submit", "--class", name, "--master", "local[2]"]
    command += ["--driver-memory=3g", f"--driver-class-path={os.pathsep.join(map(str, jars))}"]
    command += [f"--driver-java-options=-Dlog4j2.configurationFile={logging.as_uri()}"]
    command += [f"--conf={k}={v}" for k, v in (_SETTINGS | own | (settings or {})).items()]
    with started(log, command, JAVA_HOME=java_home(), SPARK_REMOTE=None, **variables) as process:
        wait_for(log, "Spark Connect server started", process)
        yield f"sc://127.0.0.1:{port}"


@contextlib.contextmanager
def strict(url):
    """Yield the URL of a front that refuses settings and caching, and a list of its refusals."""
    import grpc
    from pyspark.sql.connect import proto

    server, refusals = grpc.insecure_channel(url.removeprefix("sc://")), []

    def objection(method, data):
        if method == "Config":
            operation = proto.ConfigRequest.FromString(data).operation
            changed = [pair.key for pair in operation.set.pairs if "shuffle.part" not in pair.key]
            hidden = [pair.key for pair in operation.get_with_default.pairs if "Join" in pair.key]
            return "all settings" if operation.HasField("get_all") else ", ".join(changed + hidden)
        if method == "AnalyzePlan":
            kind = proto.AnalyzePlanRequest.FromString(data).WhichOneof("analyze")
            return kind if kind in ("persist", "unpersist", "get_storage_level") else ""
        if method == "ExecutePlan":
            plan = proto.ExecutePlanRequest.FromString(data).plan
            caches = "cache" in (plan.root.catalog.WhichOneof("cat_type") or "")
            return "caching" if caches or plan.command.HasField("checkpoint_command") else ""
        return ""

    class Front(grpc.GenericRpcHandler):
        def service(self, call):
            def forward(requests, context):
                requests = list(requests)
                if reason := objection(call.method.rpartition("/")[2], requests[0]):
                    refusals.append(reason)
                    context.abort(grpc.StatusCode.PERMISSION_DENIED, f"Not available: {reason}")
                try:
                    yield from server.stream_stream(call.method)(iter(requests))
                except grpc.RpcError as error:
                    context.set_trailing_metadata(error.trailing_metadata())
                    context.abort(error.code(), error.details())

            return grpc.stream_stream_rpc_method_handler(forward)

    front = grpc.server(ThreadPoolExecutor(16), [Front()])
    port = front.add_insecure_port("127.0.0.1:0")
    front.start()
    try:
        yield f"sc://127.0.0.1:{port}", refusals
    finally:
        front.stop(0)
        server.close()
