"""Names in the output folder, and the manifest's version. Readers and writers share them."""

import hashlib
import re
from typing import Any

from graphpipe.errors import InputError
from graphpipe.sealed import CHECKSUM, is_intact
from graphpipe.storage import Location

FORMAT_VERSION = 1
SIDES = ("in", "out")
WORK = "_work"
SCRATCH = "_scratch-"
"""Starts the name of a work folder that ends with its command."""
_RUN_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")

Manifest = dict[str, Any]
FileRecords = dict[str, dict[str, Any]]
"""The `size` and `sha256` of files, by their path within a part's folder."""


def is_run_id(name: str) -> bool:
    return bool(_RUN_ID.fullmatch(name)) and name.lower() != "latest"


def is_scratch(name: str) -> bool:
    return bool(re.fullmatch(f"{SCRATCH}[0-9a-f]{{32}}", name))


def checked_run_id(run_id: str) -> str:
    if not is_run_id(run_id):
        raise InputError(
            f"{run_id!r} cannot name a run. Use up to 128 letters, digits, '.', '_' and '-', "
            "start with a letter or digit, and avoid 'latest'."
        )
    return run_id


def run_folder(output: Location, run_id: str) -> Location:
    return output / "shards" / checked_run_id(run_id)


def manifest_file(output: Location, run_id: str) -> Location:
    return run_folder(output, run_id) / "manifest.json"


def report_file(output: Location, run_id: str) -> Location:
    return run_folder(output, run_id) / "report.html"


def work_folder(output: Location, work_dir: str | None, name: str) -> Location:
    """Several outputs may share a `work_dir`."""
    if work_dir is None or Location.parse(work_dir) == output / WORK:
        return output / WORK / name
    return (
        Location.parse(work_dir) / f"{name}-{hashlib.sha256(output.spark.encode()).hexdigest()[:8]}"
    )


def has_commit(table: Location) -> bool:
    return any(file.endswith(".json") for file in (table / "_delta_log").names())


def check_is_output(output: Location) -> None:
    if not {"tables", "shards", "_attempts"} & set(output.names()):
        raise InputError(f"{output} has no runs. Give the folder that was the job's --output.")


def part_name(part: int) -> str:
    return f"part-{part:05}"


def latest_run_id(output: Location) -> str | None:
    try:
        name = (output / "LATEST").read_text().strip()
    except (FileNotFoundError, NotADirectoryError, UnicodeDecodeError):
        return None
    return name if is_run_id(name) else None


def complete_run_ids(output: Location) -> list[str]:
    names = (output / "shards").names()
    return [name for name in names if (output / "shards" / name / "manifest.json").exists()]


def read_manifest(output: Location, run_id: str | None = None) -> Manifest:
    """Read the manifest of a complete run; by default, of the latest published one."""
    name = latest_run_id(output) if run_id in (None, "latest") else run_id
    if name is None or not manifest_file(output, name).exists():
        wanted = "published run" if name is None else f"complete run {name!r}"
        if found := complete_run_ids(output):
            remedy = f"Name one of its complete runs: {', '.join(found[-10:])}."
        else:
            remedy = "Give the folder that was the job's --output."
        lacking = manifest_file(output, name) if name else output / "LATEST"
        raise InputError(f"{output} has no {wanted}: nothing usable is at {lacking}. {remedy}")
    file = manifest_file(output, name)
    try:
        manifest: Manifest = file.read_json()
        version = int(manifest["format_version"])
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged ({error}). Restore it or run the job again.") from None
    if version > FORMAT_VERSION:
        raise InputError(
            f"{file} has format version {version}, and this graphpipe reads up to "
            f"{FORMAT_VERSION}. Upgrade graphpipe."
        )
    return manifest


def find_manifest(output: Location, run_id: str) -> Manifest | None:
    """Return None unless the run is complete, and its manifest is sound and its own."""
    try:
        manifest = read_manifest(output, run_id)
    except (InputError, FileNotFoundError):
        return None
    return manifest if is_as_written(manifest) and manifest["run_id"] == run_id else None


def is_as_written(manifest: Manifest) -> bool:
    """Release 0.1.0 gave its manifests no checksum."""
    unsealed = manifest.get("graphpipe_version") == "0.1.0" and CHECKSUM not in manifest
    return unsealed or is_intact(manifest)
