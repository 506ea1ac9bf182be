"""Read a settings file as text values, in bounded time and memory."""

import itertools
import os
from typing import Any, ClassVar

import yaml

from graphpipe.errors import InputError
from graphpipe.storage.location import Location
from graphpipe.storage.retries import is_misuse

_MAX_BYTES = 2**20
_MAX_VALUES = 100_000
_MAX_DEPTH = 16


class _TextLoader(yaml.CSafeLoader):
    """Leaves scalars as text, so that `007` and `off` reach the models as they were typed.

    Unlike PyYAML's own parser, libyaml takes a tab after a colon or at the end of a line.
    """

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):  # As `!!int x` gives.
            raise _fault("the value does not fit its tag", node) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if not isinstance(key, yaml.ScalarNode):
                raise _fault("a key must be a name", key)
            if key.value in seen:
                raise _fault(f"{key.value!r} is set twice", key)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def _fault(problem: str, at: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(None, None, problem, at.start_mark)


def _check_size(data: bytes) -> None:
    """Refuse what is too deep for libyaml, or too large once its aliases are written out."""
    depth = 0
    for event in yaml.parse(data, _TextLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH:
            raise _fault(f"values are nested over {_MAX_DEPTH} deep", event)
    waiting, count = [yaml.compose(data, _TextLoader)], 0
    while waiting and (node := waiting.pop()):
        if isinstance(node, yaml.MappingNode):
            waiting += itertools.chain(*node.value)
        elif isinstance(node, yaml.SequenceNode):
            waiting += node.value
        if (count := count + 1 + len(node.value) // 100) + len(waiting) > _MAX_VALUES:
            raise _fault(f"with aliases written out, there are over {_MAX_VALUES:,} values", node)


def read_yaml(path: str | os.PathLike[str]) -> Any:
    try:
        with Location.parse(path).stream() as stream:
            data = stream.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"{path} has over {_MAX_BYTES:,} bytes. Give a file of settings.")
        _check_size(data)
        return yaml.load(data, _TextLoader)
    except OSError as error:
        if not is_misuse(error):
            raise
        fault = str(error)
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position)
        fault = f"{_quoted(data, line)} is not UTF-8 text. Save the file as UTF-8"
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        fault = f"{_quoted(data, line)}: {error.problem}"
        if "\\t" in _quoted(data, line):
            fault += ". Indent with spaces, not tabs"
        if "escape" in str(error.problem) or "hexdecimal" in str(error.problem):
            fault += ". Write '/' in paths, or put the value in single quotes"
    raise InputError(f"Cannot read the settings in {path}: {fault}.")


def _quoted(data: bytes, line: int) -> str:
    """Show a line up to its key. The value may be a secret."""
    text = b"".join(data.replace(b"\0", b"").splitlines()[line : line + 1]).decode(errors="replace")
    return f"line {line + 1}, at {text.partition(':')[0][:60]!r}"
