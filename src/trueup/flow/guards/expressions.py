"""Works out what can be known of an expression, and applies the rules to each call in it."""

from __future__ import annotations

import ast
import os
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace

from trueup.flow.guards import loops, rules
from trueup.flow.guards.findings import Finding, finding
from trueup.flow.guards.names import Names
from trueup.flow.guards.rules import CONTAINER, PATH, PATHS, WRITTEN_OUT
from trueup.flow.guards.source import COMPREHENSIONS
from trueup.flow.guards.symbols import (
    UNKNOWN,
    UNSET,
    Call,
    Function,
    Instance,
    Scope,
    Value,
    derived,
    either,
)

MAX_STEPS = 50_000


class TooLong(Exception):
    """The walk has used up its steps."""


class Expressions(Names):
    def __init__(self, waived: Iterable[str]) -> None:
        super().__init__()
        self.waived = frozenset(waived)
        self.findings: set[Finding] = set()
        self.calls: list[Value] = []  # those through ctx, with the marks of their arguments
        self._accounted: set[str] = set()  # the leaves of paths
        self._steps = 0

    @abstractmethod
    def enter(self, function: Function, call: Call) -> Value: ...

    def report(self, broken: Iterable[tuple[str, str]], line: int, scope: Scope) -> None:
        for rule, message in broken:
            if rule not in self.waived and not self.at_import:
                self.findings.add(finding(scope.source.file, line, rule, message))

    def value(self, node: ast.AST | None, scope: Scope) -> Value:
        self._steps += 1
        if self._steps > MAX_STEPS:
            raise TooLong
        match node:
            case None:
                return UNKNOWN
            case ast.Constant(value=const):
                return Value(const=const)
            case ast.Name(id=name):
                return self.look_up(name, scope)
            case ast.Attribute(value=owner, attr=name):
                return self.attribute(self.value(owner, scope), name)
            case ast.Call():
                return self._call(node, scope)
            case ast.Await(value=inner):
                return self.value(inner, scope)
            case ast.Lambda():
                return Value(code=Function(node, scope))
            case ast.NamedExpr(target=target, value=inner):
                self.assign(target, found := self.value(inner, scope), scope)
                return found
            case ast.IfExp(test=test, body=body, orelse=orelse):
                truth = self.value(test, scope).truth
                taken = [body, orelse] if truth is None else [body if truth else orelse]
                return either([self.value(branch, scope) for branch in taken])
            case ast.BoolOp(op=op, values=operands):
                return self._first(operands, isinstance(op, ast.Or), scope)
            case _ if isinstance(node, COMPREHENSIONS):
                return self._comprehension(node, scope)
        children = ast.iter_child_nodes(node)
        return _combined(node, [self.value(n, scope) for n in children if isinstance(n, ast.expr)])

    def assign(self, target: ast.AST | None, value: Value, scope: Scope) -> None:
        match target:
            case ast.Name(id=name):
                scope.values[name] = value
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                for part in parts:
                    self.assign(part, derived([value], shows=False), scope)
            case ast.Starred(value=inner):
                self.assign(inner, value, scope)
            case ast.Attribute(value=owner, attr=name):
                code = self.value(owner, scope).code
                if isinstance(code, Instance) and code.fields is not None:
                    code.fields[name] = either([code.fields.get(name, value), value])
            case ast.Subscript(value=owner):
                self._put(owner, [value], scope)

    def item(self, over: Value, loop: ast.AST) -> Value:
        return derived([over], PATH * (over.name == PATHS), shows=False).marked(loops.Item(loop))

    def _put(self, owner: ast.expr, values: list[Value], scope: Scope) -> None:
        """Note that a local container now holds ``values`` too."""
        if isinstance(owner, ast.Name) and owner.id in scope.values:
            before = scope.values[owner.id]
            if before.name in (CONTAINER, WRITTEN_OUT):
                scope.values[owner.id] = derived([before, *values], CONTAINER)

    def _first(self, operands: list[ast.expr], stops_at: bool, scope: Scope) -> Value:
        possible: list[Value] = []
        for operand in operands:
            found = self.value(operand, scope)
            if found.truth is stops_at:
                return either([*possible, found])
            if found.truth is None or operand is operands[-1]:
                possible.append(found)
        return either(possible)

    def _comprehension(self, node: COMPREHENSIONS, scope: Scope) -> Value:
        inner, start, sources = Scope(scope.source, ast.Pass(), scope, True), len(self.calls), []
        for part in node.generators:
            sources.append(over := self.value(part.iter, inner))
            self.assign(part.target, self.item(over, part), inner)
            for condition in part.ifs:
                self.value(condition, inner)
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        values = [self.value(result, inner) for result in results]
        for part, over in zip(node.generators, sources, strict=True):
            if loops.over_items(part, over, self.calls[start:]):
                self.report([("item-loop", loops.ITEMS)], node.lineno, scope)
        return derived(values, PATHS if values[0].name == PATH else CONTAINER)

    def _call(self, node: ast.Call, scope: Scope) -> Value:
        receiver, method = UNKNOWN, ""
        if isinstance(node.func, ast.Attribute):
            receiver, method = self.value(node.func.value, scope), node.func.attr
            callee = self.attribute(receiver, method)
            if receiver.name == PATH:
                receiver = _as_path(node.func.value, receiver)
        else:
            callee = self.value(node.func, scope)
        args = [self._argument(arg, scope) for arg in node.args]
        keywords = {k.arg or "**": self._argument(k.value, scope) for k in node.keywords}
        stars = [i for i, arg in enumerate(node.args) if isinstance(arg, ast.Starred)]
        if stars:
            keywords["*"], args = derived(args[stars[0] :], shows=False), args[: stars[0]]
        call = Call(node, callee.name, receiver, args, keywords, bool(stars) or "**" in keywords)
        if isinstance(node.func, ast.Attribute) and method in ("append", "extend", "insert"):
            self._put(node.func.value, args, scope)
        found = self._apply(callee, call, method, scope)
        if rules.SAME_FILE.match(call.name):
            return replace(found, leaf=(args[-1] if args else receiver).leaf)
        if call.name == f"{PATH}.relative_to":
            return replace(found, leaf=receiver.leaf)
        return found

    def _argument(self, node: ast.expr, scope: Scope) -> Value:
        """Any argument may be a path, which the callee knows under another name."""
        found = self.value(node, scope)
        return found if found.code or found.name == "ctx" else _as_path(node, found)

    def _apply(self, callee: Value, call: Call, method: str, scope: Scope) -> Value:
        if isinstance(callee.code, Function):
            return self.enter(callee.code, call)
        if isinstance(callee.code, Instance) and callee.code.fields is None:
            made = replace(derived(call.given, shows=False), code=Instance(callee.code.members, {}))
            if isinstance(init := self.attribute(made, "__init__").code, Function):
                self.enter(init, call)
            return made
        if call.args and rules.FORWARDING.match(call.name):
            return self._apply(call.args[0], _forwarded(call, call.args[1:]), "", scope)
        if len(call.args) == 2 and rules.MAPPING.match(call.name):
            start, (function, over) = len(self.calls), call.args
            self._apply(function, _forwarded(call, [self.item(over, call.node)]), "", scope)
            if loops.over_items(call.node, over, self.calls[start:]):
                self.report([("item-loop", loops.ITEMS)], call.node.lineno, scope)
        self.report(rules.broken(call, self._accounted), call.node.lineno, scope)
        if (path := rules.accounted_file(call)) and path.leaf:
            self._accounted.add(path.leaf)
        if rules.CTX_CALL.match(call.name):
            self.calls.append(derived(call.given, call.name, shows=False))
        found = rules.result(call, method)
        waived = scope.source.waived(call.node) if self.at_import else self.waived
        if "volatile-prompt" not in waived and rules.is_volatile(call, self._seeded):
            place = f"{os.path.basename(scope.source.file)}:{call.node.lineno}"
            return replace(found, volatile=f"{call.name}() from {place}")
        return found

    def _seeded(self) -> bool:
        return any(module.source.seeds for module in self.modules.values() if module)


def leaf_of(node: ast.expr, value: Value) -> str:
    """The last part of a path: as text where the code shows that, or else as it is spelled."""
    if isinstance(value.const, str):
        return os.path.basename(value.const)
    return value.leaf or (f"/{node.id}" if isinstance(node, ast.Name) else ast.dump(node))


def _as_path(node: ast.expr, value: Value) -> Value:
    return replace(value, leaf=leaf_of(node, value))


def _forwarded(call: Call, args: Iterable[Value]) -> Call:
    """The call that ``call`` makes of its first argument."""
    return call._replace(name=call.args[0].name, receiver=call.args[0], args=list(args))


def _combined(node: ast.AST, parts: list[Value]) -> Value:
    """The value of an operator or a display, from those of its parts."""
    match node, parts:
        case ast.UnaryOp(op=ast.Not()), [operand] if operand.truth is not None:
            return Value(const=not operand.truth)
        case ast.Compare(ops=[ast.Is() | ast.Eq() | ast.IsNot() | ast.NotEq() as op]), [a, b]:
            if a.truth is not None and b.const is not UNSET:
                return Value(const=(a.const == b.const) is isinstance(op, ast.Is | ast.Eq))
        case ast.BinOp(op=ast.Div(), right=right), [a, b] if PATH in (a.name, b.name):
            return replace(derived(parts, PATH), leaf=leaf_of(right, b))
        case ast.BinOp(), _:
            holds = any(part.name in (CONTAINER, WRITTEN_OUT) for part in parts)
            is_text = isinstance(parts[0].const, str)
            return derived(parts, CONTAINER * (holds and not is_text))
        case ast.JoinedStr() | ast.FormattedValue() | ast.Starred(), _:
            return derived(parts)
        case ast.List() | ast.Tuple() | ast.Set() | ast.Dict(), _:
            entries = getattr(node, "elts", None) or getattr(node, "keys", [])
            spread = any(entry is None or isinstance(entry, ast.Starred) for entry in entries)
            return derived(parts, WRITTEN_OUT if entries and not spread else CONTAINER)
        case ast.Subscript(slice=ast.Slice()), [whole, _]:
            return derived(parts, whole.name * (whole.name in (PATHS, CONTAINER, WRITTEN_OUT)))
        case ast.Subscript(), [whole, _]:
            return derived(parts, PATH * (whole.name == PATHS), shows=False)
    return derived(parts, shows=False)
