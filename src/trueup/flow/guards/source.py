"""A parsed source file: where its functions are, what each scope binds, and its waivers."""

from __future__ import annotations

import ast
import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import TypeAlias

from trueup.flow.guards.findings import WAIVABLE
from trueup.flow.sources import parse

Def: TypeAlias = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
Bindings: TypeAlias = dict[str, list[ast.AST]]

COMPREHENSIONS = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_WAIVER = re.compile(r"#\s*trueup:\s*allow\b\s*([\w-]*(?:\s*,\s*[\w-]+)*)(.*)")
_FORM = "Write `# trueup: allow RULE: reason`"


class Source:
    def __init__(self, file: str, text: str) -> None:
        self.file, self.tree = file, parse(text, file)
        self.rebound: set[str] = set()  # by `global` or `nonlocal`, so at a time unknown
        self.seeds = bool(re.search(r"\bseed\([^)]", text))  # a random generator, perhaps
        self.bad_waivers: list[tuple[int, str]] = []
        self._waivers: dict[int, set[str]] = defaultdict(set)
        self._defs: dict[tuple[str, int], list[list[Def]]] = defaultdict(list)
        self._bindings: dict[ast.AST, Bindings] = {}
        self._index()
        if _WAIVER.search(text):
            self._read_waivers(text)

    def nesting(self, code: CodeType) -> list[Def]:
        """The definition of ``code``, after those around it. Empty unless there is just one."""
        found = self._defs.get((code.co_name, code.co_firstlineno), [])
        return found[0] if len(found) == 1 else []

    def bindings(self, scope: ast.AST) -> Bindings:
        """For each name of a scope, the statements that bind it. ``*`` has the star imports."""
        if scope not in self._bindings:
            found: Bindings = {}
            for name, node in bound(scope):
                found.setdefault(name, []).append(node)
            self._bindings[scope] = found
        return self._bindings[scope]

    def waived(self, node: ast.stmt | ast.expr) -> set[str]:
        """The rules waived on a simple statement's lines, or on the head of a block."""
        if not self._waivers:
            return set()
        block = getattr(node, "body", None)
        last = block[0].lineno - 1 if isinstance(block, list) else node.end_lineno or 0
        lines = range(_first_line(node), max(last, node.lineno) + 1)
        return {rule for line in lines for rule in self._waivers.get(line, ())}

    def _index(self) -> None:
        left: list[tuple[ast.AST, list[Def]]] = [(self.tree, [])]
        while left:
            node, around = left.pop()
            if isinstance(node, ast.Global | ast.Nonlocal):
                self.rebound.update(node.names)
            elif isinstance(node, Def):
                around = [*around, node]
                self._defs[getattr(node, "name", "<lambda>"), _first_line(node)].append(around)
            left += [(child, around) for child in ast.iter_child_nodes(node)]

    def _read_waivers(self, text: str) -> None:
        """A comment on a line of its own belongs to the next line of code."""
        above: list[str] = []
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            line, column = token.start
            if token.type != tokenize.COMMENT:
                if above and token.string.strip():
                    self._waivers[line].update(above)
                    above = []
            elif match := _WAIVER.search(token.string):
                rules = [rule.strip() for rule in match[1].split(",")]
                if fault := _fault(rules, reason=match[2].partition("#")[0]):
                    self.bad_waivers.append((line, fault))
                elif token.line[:column].strip():
                    self._waivers[line].update(rules)
                else:
                    above += rules


def read(file: str) -> Source | None:
    """``None`` if there is no such source, as for code from the REPL or ``exec``."""
    try:
        return _parsed(file, Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError, tokenize.TokenError):
        return None


@lru_cache(maxsize=64)
def _parsed(file: str, data: bytes) -> Source:
    return Source(file, decode_source(data))


def within(scope: ast.AST) -> Iterator[ast.AST]:
    """All under a node, but for the insides of the scopes that it holds."""
    left = list(ast.iter_child_nodes(scope))
    while left:
        yield (node := left.pop())
        if not isinstance(node, Def | ast.ClassDef | COMPREHENSIONS):
            left += ast.iter_child_nodes(node)


def bound(scope: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    assigned: dict[ast.AST, ast.AST] = {}
    for node in within(scope):
        match node:
            case ast.Assign(targets=targets, value=value):
                assigned |= dict.fromkeys(targets, value)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                assigned[target] = value
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                yield name, assigned.get(node, ast.Pass())
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                yield from ((local_name(alias), node) for alias in aliases)
            case ast.arg(arg=name):
                yield name, node
            case _ if isinstance(own := getattr(node, "name", None), str):
                if not isinstance(node, ast.alias):  # def, class, `except as`, a pattern
                    yield own, node


def local_name(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", ())])


def _fault(rules: list[str], reason: str) -> str | None:
    for rule in rules:
        if rule not in WAIVABLE:
            return f"{rule!r} is no rule to waive. {_FORM} with one of: {', '.join(WAIVABLE)}."
    if not re.search(r"\w", reason):
        return f"This waiver gives no reason, so it waives nothing. {_FORM}."
    return None
