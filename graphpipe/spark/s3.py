"""Give the JVM, the driver's Python and the executors' Python the same way to S3."""

import contextlib
from collections.abc import Iterator

from pyspark import SparkConf, SparkContext

from graphpipe.storage import s3

_ADDRESS = (s3.ENDPOINT, s3.REGION)


def configure_hadoop(conf: SparkConf) -> None:
    """Spark copies the keys from the environment by itself, and keeps them out of its logs."""
    given = s3.variables()
    for name in given.keys() & _ADDRESS:
        conf.setIfMissing(f"spark.hadoop.{s3.HADOOP_KEYS[name]}", given[name])
    if conf.contains("spark.hadoop.fs.s3a.endpoint"):
        conf.setIfMissing("spark.hadoop.fs.s3a.path.style.access", "true")


@contextlib.contextmanager
def shared_with_python(context: SparkContext) -> Iterator[None]:
    hadoop = context._jsc.hadoopConfiguration()
    told = {name: value for name, key in s3.HADOOP_KEYS.items() if (value := hadoop.get(key))}
    if "://" not in told.get(s3.ENDPOINT, "://"):
        secure = hadoop.getBoolean("fs.s3a.connection.ssl.enabled", True)
        told[s3.ENDPOINT] = f"{'https' if secure else 'http'}://{told[s3.ENDPOINT]}"
    s3.from_spark.clear()
    s3.from_spark.update(told)
    before = context.environment
    context.environment = before | s3.variables()
    try:
        yield
    finally:
        context.environment = before
