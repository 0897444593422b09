"""Resolves names as Python would: through scopes, imports, aliases and classes."""

from __future__ import annotations

import ast
import os
import sys
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import reduce

from trueup.flow.guards import rules, source
from trueup.flow.guards.source import Def, local_name
from trueup.flow.guards.symbols import (
    UNKNOWN,
    Function,
    Instance,
    Module,
    Scope,
    Value,
    derived,
    either,
    top_module,
)


class Names(ABC):
    """Only source is read, so a helper below its node, or not imported yet, is found as well."""

    def __init__(self) -> None:
        self.modules: dict[str, Scope | None] = {}
        self.at_import = 0  # above 0 in code that runs before any node, where no rule applies

    @abstractmethod
    def value(self, node: ast.AST | None, scope: Scope) -> Value: ...

    def module(self, file: str) -> Scope | None:
        if file not in self.modules:
            found = source.read(file)
            self.modules[file] = Scope(found, found.tree, None) if found else None
        return self.modules[file]

    def look_up(self, name: str, scope: Scope) -> Value:
        while (found := self.own(name, scope)) is None:
            if scope.parent is None:
                return Value(name)  # a builtin
            scope = scope.parent
        return found

    def own(self, name: str, scope: Scope) -> Value | None:
        """``None`` if the scope does not bind the name."""
        if name in scope.values:
            return scope.values[name]
        bindings = scope.source.bindings(scope.node)
        if name not in bindings:
            return self._starred(name, scope) if "*" in bindings else None
        if scope.live or name in scope.source.rebound:
            return UNKNOWN
        scope.values[name] = UNKNOWN  # for a name that is defined by itself
        self.at_import += 1
        values = [self.bound_by(node, name, scope) for node in bindings[name]]
        self.at_import -= 1
        # Of several assignments, it is not known which comes last.
        scope.values[name] = values[0] if len(values) == 1 else replace(either(values), volatile="")
        return scope.values[name]

    def bound_by(self, node: ast.AST, name: str, scope: Scope) -> Value:
        match node:
            case ast.Import(names=aliases):
                alias = next(alias for alias in aliases if local_name(alias) == name)
                return self._imported(alias.name if alias.asname else name, 0, scope)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                alias = next(alias for alias in aliases if local_name(alias) == name)
                return self.attribute(self._imported(module, level, scope), alias.name)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                names = self.decorators(node, scope)
                known = all(rules.TRANSPARENT.match(n) or rules.RETRYING.match(n) for n in names)
                return Value(code=Function(node, scope)) if known else UNKNOWN
            case ast.ClassDef():
                return Value(code=Instance(Scope(scope.source, node, scope)))
            case ast.arg():
                return self.annotated(node, UNKNOWN, scope.parent or scope)
        return self.value(node, scope) if isinstance(node, ast.expr) else UNKNOWN

    def decorators(self, node: Def, scope: Scope) -> list[str]:
        return [self.value(part, scope).name for part in getattr(node, "decorator_list", ())]

    def annotated(self, parameter: ast.arg, value: Value, scope: Scope) -> Value:
        if parameter.annotation is None or value.name or value.code:
            return value
        is_path = self.value(parameter.annotation, scope).name == "pathlib.Path"
        return replace(value, name=rules.PATH) if is_path else value

    def attribute(self, owner: Value, name: str) -> Value:
        if isinstance(owner.code, Module):
            file = owner.code.file
            scope = self.module(file) if file else None
            found = scope and self.own(name, scope)
            return owner.code.child(name) if found in (None, UNKNOWN) else found or UNKNOWN
        if isinstance(owner.code, Instance):
            return self._member(owner, owner.code, name).marked(*owner.marks)
        if owner.name == "ctx":
            return Value(f"ctx.{name}", volatile="ctx.run_id" * (name == "run_id"))
        return derived([owner], rules.attribute_name(owner.name, name))

    def _member(self, owner: Value, instance: Instance, name: str) -> Value:
        if instance.fields and name in instance.fields:
            return instance.fields[name]
        found = self._inherited(name, instance.members) or UNKNOWN
        if not isinstance(method := found.code, Function):
            # An instance may have been given another value than its class's default.
            return found if instance.fields is None else Value(found.name)
        kinds = self.decorators(method.node, method.scope)
        if "classmethod" in kinds:
            owner = Value(code=Instance(instance.members))
        elif "staticmethod" in kinds or instance.fields is None:
            return found
        return Value(code=Function(method.node, method.scope, owner))

    def _inherited(self, name: str, members: Scope) -> Value | None:
        found, bases = self.own(name, members), getattr(members.node, "bases", [])
        if found is None and len(bases) == 1 and members.parent:
            base = self.value(bases[0], members.parent).code
            if isinstance(base, Instance) and base.members is not members:
                return self._inherited(name, base.members)
        return found

    def _imported(self, dotted: str | None, level: int, scope: Scope) -> Value:
        parts = dotted.split(".") if dotted else []
        if level:
            folder = os.path.normpath(os.path.join(scope.source.file, *[os.pardir] * level))
            found = Value(code=Module(folder))
        else:
            found = top_module(parts.pop(0))
        return reduce(self._submodule, parts, found)

    def _submodule(self, package: Value, name: str) -> Value:
        if isinstance(package.code, Module):
            return package.code.child(name)
        return self.attribute(package, name)

    def _starred(self, name: str, scope: Scope) -> Value | None:
        scope.values[name] = UNKNOWN  # for modules that import each other
        for node in scope.source.bindings(scope.node)["*"]:
            assert isinstance(node, ast.ImportFrom)
            module = self._imported(node.module, node.level, scope)
            if isinstance(module.code, Module):
                inner = self.module(module.code.file or "")
                found = self.own(name, inner) if inner else UNKNOWN
            elif loaded := sys.modules.get(module.name):
                is_there = name in getattr(loaded, "__all__", vars(loaded))
                found = self.attribute(module, name) if is_there else None
            else:
                found = UNKNOWN
            if found is not None:
                scope.values[name] = found
                return found
        del scope.values[name]
        return None
