"""Get the Delta and GraphFrames jars, which their Python packages do not hold."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pyspark
from pyspark.find_spark_home import _find_spark_home

from graphpipe.errors import GraphpipeError
from graphpipe.storage.location import cache_folder

DELTA_VERSION = "4.4.1"
GRAPHFRAMES_VERSION = "0.12.3"
_SPARK = ".".join(pyspark.__version__.split(".")[:2])
PACKAGES = (
    f"io.delta:delta-spark_{_SPARK}_2.13:{DELTA_VERSION},"
    f"io.graphframes:graphframes-spark4_2.13:{GRAPHFRAMES_VERSION}"
)
S3_PACKAGES = "org.apache.hadoop:hadoop-aws:3.4.2"
"""It must match Spark's Hadoop. With AWS's SDK it is 640 MB, so it is fetched only on need."""


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise GraphpipeError(
            f"Spark needs Java, and there is none {where}. Install Java 17 or 21 (on Debian: "
            "apt install default-jre-headless), or point JAVA_HOME at one."
        )


def _spark_jars() -> Path:
    return Path(_find_spark_home(), "jars")


def _artifact(jar: str) -> str:
    return re.sub(r"-\d[^-]*(-[\w.]+)?\.jar$", "", jar)


def missing_jars(s3: bool = False) -> list[Path]:
    """Return the jars that this Spark lacks. The first call fetches them into a cache."""
    held, jars = {_artifact(jar.name) for jar in _spark_jars().glob("*.jar")}, []
    for packages in [PACKAGES, *[S3_PACKAGES] * s3]:
        coordinates = [package.split(":") for package in packages.split(",")]
        families = [re.match(r"[a-z]+-[a-z]+", artifact) for _, artifact, _ in coordinates]
        if all(f and any(name.startswith(f[0]) for name in held) for f in families):
            continue
        folder = Path(cache_folder().path, "+".join(f"{a}-{v}" for _, a, v in coordinates))
        if not folder.exists():
            _fetch(packages, folder)
        jars += [jar for jar in sorted(folder.iterdir()) if _artifact(jar.name) not in held]
    return jars


def _fetch(packages: str, folder: Path) -> None:
    """Resolve with Spark's own Ivy, so that a site's `spark.jars.ivySettings` applies."""
    require_java()
    print(f"Fetching {packages}; this happens once.", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        (scratch / "nothing.py").touch()
        command = [_spark_jars().parent / "bin/spark-submit", "--master", "local[1]"]
        options = ["--conf", f"spark.jars.ivy={scratch}", "--packages", packages]
        environment = {"SPARK_HOME": str(_spark_jars().parent), "PYSPARK_PYTHON": sys.executable}
        done = subprocess.run(
            [*map(str, command), *options, str(scratch / "nothing.py")],
            env={"SPARK_LOCAL_IP": "127.0.0.1"} | dict(os.environ) | environment,
            capture_output=True,
            text=True,
            check=False,
        )
        if done.returncode:
            cause = [line for line in done.stderr.splitlines() if not line.startswith("\tat ")]
            raise GraphpipeError(
                "\n".join(cause[-5:]) + f"\nCould not fetch {packages}. Check the network, or "
                "name your Maven mirror in spark.jars.ivySettings."
            )
        kept = scratch / "kept"
        kept.mkdir()
        for jar in (scratch / "jars").iterdir():  # Ivy names them group_artifact-version.jar.
            jar.rename(kept / jar.name.split("_", 1)[1])
        if not folder.exists():
            kept.rename(folder)


def install_jars(s3: bool) -> Path:
    """Add the missing jars to Spark itself, so that a plain `spark-submit` finds them."""
    try:
        for jar in missing_jars(s3):
            shutil.copy(jar, _spark_jars())
    except PermissionError:
        packages = f"{PACKAGES},{S3_PACKAGES}" if s3 else PACKAGES
        raise GraphpipeError(
            f"Cannot write to {_spark_jars()}. Pass --packages {packages} to spark-submit instead."
        ) from None
    return _spark_jars()
