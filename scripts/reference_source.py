"""Reads definitions from trueup's source text, which every version of Python reads alike."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

SOURCE = Path(__file__).resolve().parents[1] / "src"
FUNCTION = ast.FunctionDef | ast.AsyncFunctionDef


class Definition(NamedTuple):
    module: str
    name: str
    nodes: tuple[ast.stmt, ...]  # a function's overloads come before it

    @property
    def node(self) -> ast.stmt:
        return self.nodes[-1]

    @property
    def doc(self) -> str:
        """The docstring, or else the comment that ends the line."""
        if isinstance(self.node, FUNCTION | ast.ClassDef):
            return markdown(ast.get_docstring(self.node))
        return markdown(lines_of(self.module)[self.node.end_lineno - 1].partition("  # ")[2])

    @property
    def decorators(self) -> list[str]:
        return [ast.unparse(node) for node in getattr(self.node, "decorator_list", ())]

    def lineage(self) -> Iterator[Definition]:
        """A class, and then its ancestors within trueup."""
        yield self
        for base in self.node.bases:
            if parent := find(self.module, ast.unparse(base).partition("[")[0]):
                yield from parent.lineage()

    def members(self) -> dict[str, Definition]:
        """A class's own and inherited members, in the order of their first definition."""
        found: dict[str, Definition] = {}
        for owner in reversed(list(self.lineage())):
            found |= _definitions(owner.module, owner.node.body)
        return found


def markdown(doc: str | None) -> str:
    return " ".join((doc or "").replace("``", "`").split())


@cache
def lines_of(module: str) -> list[str]:
    return _file(module).read_text("utf-8").split("\n")


@cache
def tree_of(module: str) -> ast.Module:
    return ast.parse("\n".join(lines_of(module)))


@cache
def find(module: str, name: str) -> Definition | None:
    """What ``name`` or ``other_module.name`` stands for in a module, if trueup defines it."""
    first, _, rest = name.partition(".")
    if found := _definitions(module, tree_of(module).body).get(name):
        return found
    for node in _statements(tree_of(module).body):
        if isinstance(node, ast.ImportFrom) and re.match(r"trueup\b", node.module or ""):
            for alias in node.names:
                if (alias.asname or alias.name) == first:
                    if not _file(inner := f"{node.module}.{alias.name}").is_file():
                        return find(node.module, alias.name)
                    return find(inner, rest) if rest else None
    return None


def _file(module: str) -> Path:
    path = SOURCE.joinpath(*module.split("."))
    return path / "__init__.py" if path.is_dir() else path.with_suffix(".py")


def _statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """As a type checker sees them."""
    for node in body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            yield from node.body
        else:
            yield node


def _definitions(module: str, body: list[ast.stmt]) -> dict[str, Definition]:
    found: dict[str, Definition] = {}
    for node in _statements(body):
        match node:
            case ast.AnnAssign(target=ast.Name(id=name)) | ast.Assign(targets=[ast.Name(id=name)]):
                found[name] = Definition(module, name, (node,))
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                before = found[name].nodes if name in found else ()
                found[name] = Definition(module, name, (*before, node))
    return found
