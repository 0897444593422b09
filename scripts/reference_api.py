"""The public names of trueup as Markdown, with every type that their signatures mention."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from importlib import import_module

from reference_source import FUNCTION, Definition, find, markdown

# Each module, with its public names where those are not its __all__.
MODULES = {
    "trueup": "",
    "trueup.aio": "",
    "trueup.testing": "",
    "trueup.transports": "",
    "trueup.agents": "",
    "trueup.prompts": "",
    "trueup.flow": "",
    "trueup.flow.guards": "Finding GuardError GuardWarning",
    "trueup.events": "",
    "trueup.evals": "",
    "trueup.report.experiment": "experiment_page",
}
# Members that only other parts of trueup use.
INTERNAL = {
    "AgentSpec": "digest",
    "Budget": "reserve settle charge priced exceeded last_known look_up is_reached_by",
    "CallEvent": "store",
    "Consumer": "__init__ __call__",
    "Context": "__init__",
    "Delivery": "__init__",
    "Event": "__init__",
    "EvidencePolicy": "strictest content conversation",
    "LLMCaller": "meter",
    "Limit": "acquire release",
    "PostgresStore": "on shared_database",
    "Price": "cost_of",
    "PromptSpec": "parts axes files sources",
    "Prompted": "plan prompt check",
    "RetryPolicy": "delay",
    "Run": "__init__ summary paused packed value classes manifest state unstored",
    "Usage": "of lines saved_lines",
    "Variant": "run check",
    "Workflow": "__call__ check",
}
# A class that is not exported shows its fields and properties, and these methods.
METHODS = {"Control": "permit", "Stream": "close", "AsyncStream": "aclose"}
# Of these the description is enough.
OPAQUE = {"AsyncContext", "ClaudeInvoker", "PiInvoker", "RubricJudge", "PairwiseJudge", "Entry"}
OPAQUE |= {"Profile", "Recorded", "Target"}
# The protocols describe these once, for all that implement them.
IMPLEMENTED = {"get", "swap", "names", "invoke", "resolve", "send", "asend", "stream", "astream"}
IMPLEMENTED |= {"native", "batch_api"}


class Api:
    """``undescribed`` gathers each name, method and option that lacks a description."""

    def __init__(self) -> None:
        self.undescribed: list[str] = []
        self.homes: dict[Definition, str] = {}
        self.errors: dict[type, Definition] = {}
        self.mentioned: list[Definition] = []

    def modules(self) -> Iterator[str]:
        for module, listed in MODULES.items():
            loaded = import_module(module)
            yield f"## {module}\n\n{markdown(loaded.__doc__)}"
            elsewhere = []
            for name in listed.split() or loaded.__all__:
                value = getattr(loaded, name)
                found = find(value.__module__, value.__name__)
                if is_error := isinstance(value, type) and issubclass(value, Exception):
                    self.errors[value] = found
                if found in self.homes or is_error:
                    elsewhere.append(f"`{name}`")
                elif module == "trueup.aio":
                    yield f"- `{self.function(found)}` {self.described(found, f'aio.{name}')}"
                else:
                    yield f"### {name}\n\n{self.entry(found, name)}"
                self.homes.setdefault(found, module)
            if elsewhere:
                yield f"It also has, as described elsewhere on this page: {', '.join(elsewhere)}."

    def error_tree(self, parent: type | None = None, depth: int = 0) -> Iterator[str]:
        for error, found in self.errors.items():
            first, *others = error.__bases__
            if (first if first in self.errors else None) is not parent:
                continue
            home = self.homes[found]
            name = found.name if home == "trueup" else f"{home}.{found.name}"
            own = find_own(found, "__init__")
            head, kind = f"`{name}`", f"`{getattr(error, 'kind', 'a warning')}`"
            if own and "kind" in (a.arg for a in own.node.args.kwonlyargs):
                head, kind = f"`{name}({self.parameters(own)})`", "as given"
            facts = [f"kind {kind}" if hasattr(error, "kind") else "a warning"]
            facts += [f"also a `{base.__name__}`" for base in others]
            yield f"{'  ' * depth}- {head} ({', '.join(facts)}): {self.described(found, name)}"
            yield from self.error_tree(error, depth + 1)

    def mentioned_types(self) -> tuple[list[str], list[str], list[str]]:
        """The sets of options, the classes and the aliases. Showing one can mention more."""
        options, classes, aliases = [], [], []
        for found in self.mentioned:
            if found in self.homes:
                continue
            if not isinstance(found.node, ast.ClassDef):
                aliases.append(f"- `{found.name} = {self.text(found.module, found.node.value)}`")
            elif found.name.endswith("Options"):
                options.append(f"### {found.name}\n\n{self.options(found)}")
            else:
                where = f"`{found.module}.{found.name}`: "
                classes.append(f"### {found.name}\n\n{where}{self.entry(found, exported=False)}")
        return sorted(options), sorted(classes), sorted(aliases)

    def options(self, found: Definition) -> str:
        rows = [
            f"- `{self.field(member)}`: {self.described(member, f'{found.name}.{name}')}"
            for name, member in found.members().items()
            if find_own(found, name)
        ]
        return "\n".join([self.described(found, found.name), "", *rows])

    def entry(self, found: Definition, name: str = "", exported: bool = True) -> str:
        name = name or found.name
        doc = self.described(found, name)
        if isinstance(found.node, FUNCTION):
            return f"`{self.function(found)}`\n\n{doc}"
        if name in OPAQUE:
            return doc
        bases = {ast.unparse(base) for owner in found.lineage() for base in owner.node.bases}
        is_record = "NamedTuple" in bases or any("dataclass" in d for d in found.decorators)
        head, fields, rows = "", [], []
        for key, member in found.members().items():
            is_private = key.startswith("_") and key not in ("__init__", "__call__")
            if is_private or key in INTERNAL.get(name, "").split():
                continue
            if "StrEnum" in bases:
                fields.append(ast.unparse(member.node))
            elif isinstance(member.node, ast.AnnAssign):
                fields.append(self.field(member, with_default=is_record))
                rows += [f"- `{key}`: {member.doc}"] if member.doc else []
            elif not isinstance(member.node, FUNCTION):
                continue
            elif any("property" in decorator for decorator in member.decorators):
                kind = self.text(member.module, member.node.returns)
                rows.append(f"- `{key}: {kind}` {member.doc}".rstrip())
            elif not exported and key not in METHODS.get(name, "").split():
                continue
            elif key == "__init__":
                head = f"`{name}({self.parameters(member)})`"
            elif "Protocol" in bases or key not in IMPLEMENTED or name == "Dag":
                owner = f"{name}." if {"classmethod", "staticmethod"} & {*member.decorators} else ""
                says = self.described(member, f"{name}.{key}")
                rows.append(f"- `{owner}{self.function(member)}` {says}")
        if exported and not is_record:
            named = [field.partition(":")[0] for field in fields] + INTERNAL.get(name, "").split()
            fields += [each for each in _attributes(found) if each not in named]
        if is_record and exported:
            star = ["*"] if any("kw_only=True" in d for d in found.decorators) else []
            if "_" in (keys := list(found.members())):  # the marker KW_ONLY
                fields.insert(keys.index("_"), "*")
            head = f"`{name}({', '.join([*star, *fields])})`"
        elif fields:
            rows.insert(0, f"- Has {', '.join(f'`{field}`' for field in fields)}")
        return "\n\n".join(filter(None, [head, doc, "\n".join(rows)]))

    def described(self, found: Definition, name: str) -> str:
        if not found.doc or re.fullmatch(r"See \S+", found.doc):
            self.undescribed.append(f"{name} in {found.module}")
        return found.doc

    def function(self, found: Definition) -> str:
        node = _fullest(found)
        prefix = "async " if isinstance(node, ast.AsyncFunctionDef) else ""
        returns = self.text(found.module, node.returns)
        return f"{prefix}{found.name}({self.parameters(found)}) -> {returns}"

    def parameters(self, found: Definition) -> str:
        arguments = _fullest(found).args
        # An overload gives the types, and the function itself the defaults.
        defaults = _defaults(arguments) | _defaults(found.node.args)

        def shown(argument: ast.arg, stars: str = "") -> str:
            text = f"{stars}{argument.arg}: {self.text(found.module, argument.annotation)}"
            default = defaults.get(argument.arg)
            return text if default is None else f"{text} = {_value(found.module, default)}"

        positional = [*arguments.posonlyargs, *arguments.args]
        parts = [shown(each) for each in positional if each.arg not in ("self", "cls")]
        if arguments.vararg or arguments.kwonlyargs:
            parts.append(shown(arguments.vararg, "*") if arguments.vararg else "*")
        parts += map(shown, arguments.kwonlyargs)
        parts += [shown(arguments.kwarg, "**")] if arguments.kwarg else []
        return ", ".join(parts)

    def field(self, found: Definition, with_default: bool = True) -> str:
        text = f"{found.name}: {self.text(found.module, found.node.annotation)}"
        value = found.node.value
        if isinstance(value, ast.Call) and ast.unparse(value.func) == "field":
            given = {keyword.arg: keyword.value for keyword in value.keywords}
            factory = given.get("default_factory")
            value = ast.Call(factory, [], []) if factory else given.get("default")
        return f"{text} = {_value(found.module, value)}" if value and with_default else text

    def text(self, module: str, annotation: ast.expr) -> str:
        """An annotation in few words. The types of trueup that it names get an entry."""
        text = re.sub(r"^'(.*)'$", r"\1", ast.unparse(annotation))
        for name in re.findall(r"(?<!['\w])[A-Za-z_][\w.]*", text):
            found = find(module, name)
            is_variable = found and isinstance(getattr(found.node, "value", None), ast.Call)
            if found and not is_variable:
                if found.name == "Line" and "testing" in module:  # each fake has its own
                    text = text.replace(name, self.text(found.module, found.node.value))
                    continue
                text = text.replace(name, found.name)
                if found not in self.mentioned and found.name != "Result":
                    self.mentioned.append(found)
        text = text.replace("os.PathLike[str]", "PathLike")
        return re.sub(r"Unpack\[(\w+)\]", r"\1", text)


def find_own(owner: Definition, name: str) -> Definition | None:
    member = owner.members().get(name)
    return member if member and member.node in owner.node.body else None


def _attributes(found: Definition) -> list[str]:
    """The public ones that a class's constructors set."""
    constructors = filter(None, (find_own(owner, "__init__") for owner in found.lineage()))
    nodes = (node for constructor in constructors for node in ast.walk(constructor.node))
    stored = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
    names = {n.attr for n in stored if re.fullmatch(r"self\.[a-z]\w*", ast.unparse(n))}
    return sorted(names)


def _fullest(found: Definition) -> FUNCTION:
    """The overload that says most."""

    def weight(node: FUNCTION) -> tuple[bool, int]:
        text = ast.unparse(node.args)
        return "TypeForm" in text, len(text)

    return max(found.nodes[:-1] or found.nodes, key=weight)


def _defaults(arguments: ast.arguments) -> dict[str, ast.expr]:
    positional = reversed([*arguments.posonlyargs, *arguments.args])
    pairs = [
        *zip(positional, reversed(arguments.defaults), strict=False),
        *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
    ]
    return {argument.arg: default for argument, default in pairs if default}


def _value(module: str, default: ast.expr) -> str:
    """A default, with a short constant in place of its name."""
    text = ast.unparse(default)
    value = getattr(getattr(find(module, text), "node", None), "value", None)
    is_short = isinstance(value, ast.Constant) and len(ast.unparse(value)) < 40
    return ast.unparse(value) if is_short else text
