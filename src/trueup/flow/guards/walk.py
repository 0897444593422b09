"""Walks a node's body in order, into each helper that it certainly calls."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import CodeType

from trueup.flow.guards import loops, rules
from trueup.flow.guards.expressions import Expressions, TooLong, leaf_of
from trueup.flow.guards.findings import Finding, finding
from trueup.flow.guards.source import Def, local_name
from trueup.flow.guards.symbols import (
    UNKNOWN,
    UNSET,
    Call,
    Function,
    Scope,
    Value,
    derived,
    either,
)

MAX_DEPTH = 12


def findings_in(code: CodeType, waived: Iterable[str]) -> set[Finding]:
    """None if the source is not there, or is no longer that of ``code``."""
    walk = _Walk(waived)
    scope = walk.module(code.co_filename)
    if scope is None or not (nesting := scope.source.nesting(code)):
        return set()
    *around, body = nesting
    for outer in around:
        scope = Scope(scope.source, outer, scope)
    call = Call(ast.Constant(None), "", UNKNOWN, [], {"ctx": Value("ctx")}, starred=True)
    with suppress(TooLong, RecursionError):  # what was found until then is still proven
        walk.enter(Function(body, scope), call)
    for source in (module.source for module in walk.modules.values() if module):
        walk.findings |= {finding(source.file, n, "waiver", say) for n, say in source.bad_waivers}
    return walk.findings


class _Walk(Expressions):
    def __init__(self, waived: Iterable[str]) -> None:
        super().__init__(waived)
        self._returns: dict[Def, list[Value]] = {}  # of each function that is open, in order
        self._known: dict[object, tuple[Value, set[Value]]] = {}

    def enter(self, function: Function, call: Call) -> Value:
        node, outer = function.node, function.scope
        if node in self._returns or len(self._returns) >= MAX_DEPTH:
            return derived(call.given, shows=False)
        if isinstance(outer.node, ast.ClassDef) and outer.parent:  # a method skips its class
            outer = outer.parent
        scope = Scope(outer.source, node, outer, True, dict(self._parameters(function, call)))
        key = node, outer, *scope.values.items(), self.waived, bool(self.at_import)
        if key in self._known and not outer.live:
            self.calls += self._known[key][1]
            return self._known[key][0]
        start, self._returns[node] = len(self.calls), []
        with self._waiving(node, scope):
            if isinstance(node, ast.Lambda):
                self._returns[node].append(self.value(node.body, scope))
            elif self._block(node.body, scope):
                self._returns[node].append(Value(const=None))
            if self.calls[start:] and any(map(rules.RETRYING.match, self.decorators(node, outer))):
                self.report([("retry-loop", loops.RETRY)], node.lineno, scope)
        self._known[key] = either(self._returns.pop(node)), set(self.calls[start:])
        return self._known[key][0]

    def _parameters(self, function: Function, call: Call) -> Iterator[tuple[str, Value]]:
        spec, scope = function.node.args, function.scope
        if function.receiver:
            call = call._replace(args=[function.receiver, *call.args])
        positional = [*spec.posonlyargs, *spec.args]
        defaults = dict(zip(reversed(positional), reversed(spec.defaults), strict=False))
        defaults |= {p: d for p, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
        for position, parameter in enumerate([*positional, *spec.kwonlyargs]):
            at = position if position < len(positional) else len(call.args)
            if (value := call.argument(at, parameter.arg)) is None:
                self.at_import += 1
                value = self.value(defaults.get(parameter), scope)
                self.at_import -= 1
            yield parameter.arg, self.annotated(parameter, value, scope)
        for rest in filter(None, (spec.vararg, spec.kwarg)):
            yield rest.arg, derived(call.given, shows=False)

    @contextmanager
    def _waiving(self, node: ast.stmt | Def, scope: Scope) -> Iterator[None]:
        before = self.waived
        self.waived = before | scope.source.waived(node)
        yield
        self.waived = before

    def _block(self, block: list[ast.stmt], scope: Scope) -> bool:
        """Whether the code after it can be reached."""
        for statement in block:
            with self._waiving(statement, scope):
                goes_on = self._statement(statement, scope)
            if not goes_on:
                return False
        return True

    def _statement(self, node: ast.stmt, scope: Scope) -> bool:
        match node:
            case ast.Return(value=inner):
                found = self.value(inner, scope)
                next(reversed(self._returns.values())).append(found)
            case ast.Assign(targets=targets, value=inner):
                found = self.value(inner, scope)
                if isinstance(inner, ast.Subscript | ast.Attribute):  # a second name for it
                    found = replace(found, leaf=leaf_of(inner, found))
                for target in targets:
                    self.assign(target, found, scope)
            case ast.AnnAssign(target=target, value=ast.expr() as inner):
                self.assign(target, self.value(inner, scope), scope)
            case ast.AugAssign(target=target, op=op, value=inner):
                self.assign(target, self.value(ast.BinOp(target, op, inner), scope), scope)
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                for name in map(local_name, aliases):
                    scope.values[name] = self.bound_by(node, name, scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                scope.values[node.name] = self.bound_by(node, node.name, scope)
            case ast.If(test=test, body=body, orelse=orelse):
                truth = self.value(test, scope).truth
                taken = [body, orelse] if truth is None else [body if truth else orelse]
                return self._branches(taken, scope)
            case ast.Match(subject=subject, cases=cases):
                self.value(subject, scope)
                return self._branches([*(case.body for case in cases), []], scope)
            case ast.With(items=items, body=body) | ast.AsyncWith(items=items, body=body):
                for item in items:
                    self.assign(item.optional_vars, self.value(item.context_expr, scope), scope)
                self._block(body, scope)  # it may swallow an exception
            case ast.Try() | ast.TryStar():
                blocks = [node.body + node.orelse, *(handler.body for handler in node.handlers)]
                goes_on = self._branches(blocks, scope, in_turn=True)
                return self._block(node.finalbody, scope) and goes_on
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node, scope)
            case ast.Nonlocal(names=names) if scope.parent:
                scope.parent.values |= dict.fromkeys(names, UNKNOWN)
            case _:
                self.value(node, scope)
        return not isinstance(node, ast.Return | ast.Raise | ast.Break | ast.Continue)

    def _branches(self, blocks: list[list[ast.stmt]], scope: Scope, in_turn: bool = False) -> bool:
        """Any one of them runs. If ``in_turn``, part of the first may have run before another."""
        before, ends = scope.values, []
        for block in blocks:
            scope.values = dict(before)
            if self._block(block, scope):
                ends.append(scope.values)
            if in_turn and block is blocks[0]:
                before = _merged([before, scope.values])
        scope.values = _merged(ends or [before])
        return bool(ends)

    def _loop(self, node: loops.Loop, scope: Scope) -> None:
        over = None if isinstance(node, ast.While) else self.value(node.iter, scope)
        varying = set(loops.changed(node))
        self._vary(varying, node, scope)
        before, start = dict(scope.values), len(self.calls)
        if isinstance(node, ast.While):
            self.value(node.test, scope)
        else:
            self.assign(node.target, self.item(over or UNKNOWN, node), scope)
        self._block(node.body, scope)
        self.report(loops.broken(node, over, self.calls[start:]), node.lineno, scope)
        scope.values = _merged([before, scope.values])
        self._vary(varying, node, scope)
        self._branches([node.orelse, []], scope)

    def _vary(self, names: set[str], loop: loops.Loop, scope: Scope) -> None:
        """The body is walked once, so what it changes must stand for every round."""
        for name in names:
            value = self.look_up(name, scope)
            if value.name != "ctx" and (name in scope.values or not value.code):
                leaf = leaf_of(ast.Name(name), value)
                scope.values[name] = replace(value, const=UNSET, leaf=leaf).marked(loop)


def _merged(states: list[dict[str, Value]]) -> dict[str, Value]:
    names = {name for state in states for name in state}
    return {name: either([state[name] for state in states if name in state]) for name in names}
