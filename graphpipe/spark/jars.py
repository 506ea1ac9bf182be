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

DELTA_VERSION = "4.4.1"
GRAPHFRAMES_VERSION = "0.12.3"
_SPARK = ".".join(pyspark.__version__.split(".")[:2])
PACKAGES = (
    f"io.delta:delta-spark_{_SPARK}_2.13:{DELTA_VERSION},"
    f"io.graphframes:graphframes-spark4_2.13:{GRAPHFRAMES_VERSION}"
)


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


def missing_jars() -> list[Path]:
    """Return the jars that this Spark lacks. The first call fetches them into a cache."""
    held = {_artifact(jar.name) for jar in _spark_jars().glob("*.jar")}
    if all(any(name.startswith(w) for name in held) for w in ("delta-spark", "graphframes-spark")):
        return []
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphpipe")
    folder = cache / f"jars-{_SPARK}-{DELTA_VERSION}-{GRAPHFRAMES_VERSION}"
    if not folder.exists():
        _fetch(folder)
    return [jar for jar in sorted(folder.iterdir()) if _artifact(jar.name) not in held]


def _fetch(folder: Path) -> None:
    """Resolve with Spark's own Ivy, so that a site's `spark.jars.ivySettings` applies."""
    require_java()
    print("Fetching the Delta Lake and GraphFrames jars; this happens once.", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch = Path(name)
        (scratch / "nothing.py").touch()
        command = [_spark_jars().parent / "bin/spark-submit", "--master", "local[1]"]
        options = ["--conf", f"spark.jars.ivy={scratch}", "--packages", PACKAGES]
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
                "\n".join(cause[-5:]) + f"\nCould not fetch {PACKAGES}. Check the network, or "
                "name your Maven mirror in spark.jars.ivySettings."
            )
        kept = scratch / "kept"
        kept.mkdir()
        for jar in (scratch / "jars").iterdir():  # Ivy names them group_artifact-version.jar.
            jar.rename(kept / jar.name.split("_", 1)[1])
        if not folder.exists():
            kept.rename(folder)


def install_jars() -> Path:
    """Add the missing jars to Spark itself, so that a plain `spark-submit` finds them."""
    try:
        for jar in missing_jars():
            shutil.copy(jar, _spark_jars())
    except PermissionError:
        raise GraphpipeError(
            f"Cannot write to {_spark_jars()}. Pass --packages {PACKAGES} to spark-submit instead."
        ) from None
    return _spark_jars()
