"""Write docs/api.md from the public names' signatures and docstrings: python scripts/api_page.py"""

import ast
import importlib
import inspect
import itertools
import textwrap
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs/api.md"
_MODULES = ("graphpipe", "graphpipe.training", "graphpipe.training.pyg")
_NOT_MADE = ("Run", "Part")
"""Users get these from other calls."""
_TOP = """# API

Every public name, with its arguments. The [tutorial](tutorial.md) shows them at work, and the
[glossary](glossary.md) has the terms. `scripts/api_page.py` makes this page from the docstrings."""


def _parsed(value: object) -> ast.stmt:
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def _call(name: str, function: ast.FunctionDef) -> str:
    arguments = ast.unparse(function.args).removeprefix("self").removeprefix(", ")
    result = ast.unparse(function.returns) if function.returns else "None"
    return f"{name}({arguments})" + ("" if result == "None" else f" -> {result}")


def _code(text: str) -> str:
    return f"```python\n{textwrap.fill(text, 100, subsequent_indent='    ')}\n```"


def _members(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Yield each public member's name, and its line."""
    for node, after in itertools.zip_longest(body, body[1:]):
        if isinstance(node, ast.FunctionDef):
            is_property = any("property" in ast.unparse(mark) for mark in node.decorator_list)
            name, doc = node.name, ast.get_docstring(node) or ""
            form = f"{name}: {ast.unparse(node.returns)}" if is_property else _call(name, node)
        elif isinstance(node, ast.AnnAssign):
            name, doc = node.target.id, after.value.value if isinstance(after, ast.Expr) else ""
            form = f"{name}: {ast.unparse(node.annotation)}"
        else:
            continue
        if not name.startswith("_"):
            yield name, " ".join([f"- `{form}`", *doc.split()])


def _entry(name: str, value: object) -> Iterator[str]:
    node = _parsed(value)
    yield f"### {name}"
    if isinstance(node, ast.FunctionDef):
        yield _code(_call(name, node))
    elif name not in _NOT_MADE and "__init__" in [getattr(m, "name", "") for m in node.body]:
        yield _code(_call(name, _parsed(value.__init__)))
    yield ast.get_docstring(node) or ""
    ours = [b for b in getattr(value, "__mro__", ()) if b.__module__.startswith("graphpipe")]
    lines = {key: line for base in ours[::-1] for key, line in _members(_parsed(base).body)}
    yield "\n".join(lines.values())


def page() -> str:
    blocks = [_TOP]
    for module in map(importlib.import_module, _MODULES):
        blocks.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=lambda name: (name.endswith("Error"), name.lower())):
            blocks += _entry(name, getattr(module, name))
    return "\n\n".join(filter(None, blocks)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
