"""Get the Delta and GraphFrames jars, which their Python packages do not hold."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from graphpipe.errors import GraphpipeError
from graphpipe.spark import versions
from graphpipe.storage.location import cache_folder

_ADDED = "added-by-graphpipe.txt"
"""Beside Spark's jars: a Delta's coordinates, and then ours. pip leaves them when Spark changes."""


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        where = f"in JAVA_HOME ({home})" if home else "on the PATH"
        raise GraphpipeError(
            f"Spark needs Java, and there is none {where}. Install Java 17 or 21 (on Debian: "
            "apt install default-jre-headless), or point JAVA_HOME at one."
        )


def _spark_jars() -> Path:
    from pyspark.find_spark_home import _find_spark_home

    return Path(_find_spark_home(), "jars")


def _added() -> list[str]:
    record = _spark_jars() / _ADDED
    return record.read_text().splitlines() if record.exists() else [versions.jars().delta]


def _artifact(jar: str) -> str:
    return re.sub(r"-\d[^-]*(-[\w.]+)?\.jar$", "", jar)


def missing_jars(s3: bool = False) -> list[Path]:
    """Return the jars that this Spark lacks. The first call fetches them into a cache."""
    wanted = versions.jars()
    if _added()[0] != wanted.delta:
        raise GraphpipeError(f"{_spark_jars()} has another Spark's Delta. Run `graphpipe setup`.")
    held, jars = {_artifact(jar.name) for jar in _spark_jars().glob("*.jar")}, []
    for packages in [wanted.packages, *[wanted.s3] * s3]:  # With AWS's SDK the second is large.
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
    wanted, folder, (delta, *names) = versions.jars(), _spark_jars(), _added()
    try:
        if delta != wanted.delta:
            for name in [*names, _ADDED]:
                (folder / name).unlink(missing_ok=True)
            names = []
        if jars := missing_jars(s3):
            (folder / _ADDED).write_text("\n".join([wanted.delta, *names, *(j.name for j in jars)]))
        for jar in jars:
            shutil.copy(jar, folder)
    except PermissionError:
        packages = f"{wanted.packages},{wanted.s3}" if s3 else wanted.packages
        raise GraphpipeError(
            f"Cannot write to {_spark_jars()}. Pass --packages {packages} to spark-submit instead."
        ) from None
    return _spark_jars()
