"""Tells a retry or a loop over items from the loops that a workflow has no better form for."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from trueup.flow.guards import rules
from trueup.flow.guards.source import bound, within
from trueup.flow.guards.symbols import Value

Loop: TypeAlias = ast.For | ast.AsyncFor | ast.While

RETRY = (
    "This tries a model call again by hand. Give the node retry=RetryPolicy() for transient "
    "failures, and use ctx.call_validated or ctx.repair_loop for bad replies."
)
ITEMS = (
    "This loop calls the model for each item, and the run cannot schedule, retry or report "
    "them apart. Use @dag.map, or @dag.scan if an item needs those before it."
)


class Item(NamedTuple):
    """Marks what comes from the item of a loop."""

    loop: ast.AST


def changed(loop: Loop) -> Iterator[str]:
    """The variables that a round of the loop may assign or mutate."""
    yield from (name for name, _ in bound(loop))
    for node in within(loop):
        match node:
            case ast.Attribute(value=ast.Name(id=name)) | ast.Subscript(value=ast.Name(id=name)):
                yield name
            case ast.Expr(value=ast.Call(args=args) | ast.Await(value=ast.Call(args=args))):
                yield from (arg.id for arg in args if isinstance(arg, ast.Name))


def over_items(loop: ast.AST, over: Value, calls: Sequence[Value]) -> bool:
    """Whether a call depends on the item, and the items are data, not a list in the code."""
    is_data = over.name not in (rules.WRITTEN_OUT, rules.COUNTING)
    return is_data and any(Item(loop) in call.marks for call in calls)


def broken(loop: Loop, over: Value | None, calls: Sequence[Value]) -> Iterator[tuple[str, str]]:
    """``over`` is ``None`` for ``while``. Each of ``calls`` has the marks of its arguments."""
    if not calls:
        return
    if over is None or over.name == rules.COUNTING:
        same = any(not {loop, Item(loop)} & call.marks for call in calls)
        if _ends_on_success(loop, calls) or (same and _can_leave(loop.body)):
            yield "retry-loop", RETRY
    elif rules.RETRY_ITERATOR.match(over.name):
        yield "retry-loop", RETRY
    elif over_items(loop, over, calls) and not _can_leave(loop.body):  # a map cannot stop early
        yield "item-loop", ITEMS


def _ends_on_success(loop: Loop, calls: Sequence[Value]) -> bool:
    """Whether only a failure leads to another round."""
    awaited = {n.id for n in ast.walk(getattr(loop, "test", ast.Pass())) if isinstance(n, ast.Name)}
    tried = any(call.name == "ctx.try_validated" for call in calls)
    for statement in loop.body:
        match statement:
            case ast.Try(body=body, orelse=orelse, handlers=handlers):
                goes_on = not all(_leaves(handler.body) for handler in handlers)
                done = _leaves(body + orelse) or _leaves(loop.body)
                if goes_on and (done or _awaits_result(loop, awaited, body + orelse)):
                    return True
            case ast.If(test=ast.Attribute(attr="ok"), body=body) if tried and _leaves(body):
                return True
    return False


def _awaits_result(loop: Loop, tested: set[str], body: list[ast.stmt]) -> bool:
    """As in ``while value is None`` or ``while not done``, with a constant or a call assigned."""
    match getattr(loop, "test", None), body[-1]:
        case ast.Compare(ops=[ast.Is()]), ast.Assign(targets=[ast.Name(id=name)], value=ast.Call()):
            return name in tested
        case _, ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=True)):
            return name in tested
    return False


def _leaves(block: list[ast.stmt]) -> bool:
    return isinstance(block[-1], ast.Return | ast.Break | ast.Raise)


def _can_leave(block: list[ast.stmt]) -> bool:
    return any(isinstance(n, ast.Return | ast.Break) for n in within(ast.Module(block, [])))
