"""Fits parsed data to a type: mends what has one reading, and notes what does not."""

from __future__ import annotations

import re
from typing import Any

from pydantic_core import ValidationError

from trueup.replies import keys, wrappers
from trueup.replies.complaints import tidy_under
from trueup.replies.data import Bare, Number, Plain, Repeated, dump, from_python, is_empty, shown
from trueup.replies.limits import MAX_DEPTH
from trueup.replies.notes import Notes
from trueup.replies.placeholders import GAP_WORDS, NULL_WORDS, TYPE_WORDS, is_placeholder
from trueup.replies.plan import Plan
from trueup.replies.scalars import fit_scalar, fit_untyped
from trueup.replies.shape import ANY, Path, Shape
from trueup.replies.syntax import BadSyntax, parse_all
from trueup.schema.target import problems_of

_CONTAINERS = ("record", "array", "mapping")
_ELIDED = re.compile(r"\.\.\.|…|^(?:etc\.?|and so on|and \d+ more.*)$")


class Fitter:
    def __init__(self, plan: Plan, size: int) -> None:
        self._plan = plan
        self._decodable = 8 * size  # characters; keeps strings within strings linear
        self._examples = [_essence(from_python(example)) for example in plan.examples]
        # Without this, nested unions would be tried an exponential number of times.
        self._tried: dict[tuple[int, Shape, Path], tuple[Any, Any, Notes]] = {}

    def read(self, data: Any) -> tuple[Any, Notes]:
        """The data as the validator should see it."""
        notes = Notes()
        shape = self._plan.shape
        if self._is_schema(data):
            notes.reject("schema_echo", "This is the schema. Send the values that it describes.")
            return data, notes
        fitted = self.fit(data, shape, (), notes)
        if "record" not in shape.kinds:
            self._check_example(fitted, (), notes)
        return fitted, notes

    def _is_schema(self, data: Any) -> bool:
        shape = self._plan.shape
        if not wrappers.is_schema(data):
            return False
        if shape.kinds & {"any", "mapping"} or shape.names & {"type", "properties"}:
            return bool(data == from_python(self._plan.schema))
        return True

    def fit(self, data: Any, shape: Shape, path: Path, notes: Notes, nullable: bool = False) -> Any:
        if isinstance(data, Repeated):
            return self._repeated(data, shape, path, notes, nullable)
        kind = shape.kind
        if kind == "nullable":
            if data is None or self._means_null(data, shape, notes):
                return None
            return self.fit(data, shape.inner, path, notes, True)
        if kind in ("union", "custom"):
            return self._once(data, shape, path, notes, nullable)
        if isinstance(data, Plain):
            data = data.text if kind in ("str", "choice") else data.typed
        elif isinstance(data, Bare) and _ELIDED.search(data.text):
            notes.reject("elided", "Write every item, with none left out.", path, shown(data))
            return data
        if kind == "any":
            if isinstance(data, dict):
                return self._mapping(data, ANY, path, notes)
            if isinstance(data, list):
                return [self.fit(each, ANY, (*path, n), notes) for n, each in enumerate(data)]
            return fit_untyped(data, path, notes)
        if (inner := self._unpacked(data, shape, path, notes)) is not data:
            return self.fit(inner, shape, path, notes, nullable)
        if kind == "array":
            return self._array(data, shape, path, notes)
        if kind not in _CONTAINERS:
            return fit_scalar(data, shape, path, notes, nullable)
        if not isinstance(data, dict):
            notes.misfits += 1
            return data
        if kind == "record":
            return self._record(data, shape, path, notes)
        return self._mapping(data, shape, path, notes)

    def _repeated(
        self, data: Repeated, shape: Shape, path: Path, notes: Notes, nullable: bool
    ) -> Any:
        first, *others = data.values
        other = next((each for each in others if each != first), first)
        if other is first:
            notes.fixes.append("repeated_key")
        else:
            message = "This key is given more than once, with different values. Give it once."
            notes.reject("duplicate_key", message, path, f"{shown(first)} and {shown(other)}")
        return self.fit(first, shape, path, notes, nullable)

    def _means_null(self, data: Any, shape: Shape, notes: Notes) -> bool:
        if isinstance(data, Plain):
            spelt = (str(choice).lower() for each in shape.options for choice in each.choices)
            return data.typed is None and data.text.lower() not in spelt
        if not isinstance(data, str) or data.lower() not in ("null", "none") or shape.strict:
            return False
        options = shape.inner.options
        spelt = (str(choice).lower() for each in options for choice in each.choices)
        if shape.inner.kinds & {"str", "any"} or data.lower() in spelt:
            return False
        notes.fixes.append("null_string")
        return True

    def _unpacked(self, data: Any, shape: Shape, path: Path, notes: Notes) -> Any:
        """What an envelope, a one-item array or a string of JSON holds; else ``data`` itself."""
        kind = shape.kind
        if isinstance(data, dict):
            is_item = kind == "array" and _is_item(data, shape.inner)
            key = None if kind == "mapping" or is_item else wrappers.wrapper_key(data, shape, path)
            if key is not None and not (
                kind == "record" and shape.extra == "allow" and not shape.required
            ):
                notes.fixes.append("wrapper")
                return data[key]
        elif shape.strict:
            pass
        elif isinstance(data, list):
            if len(data) == 1 and kind != "array" and not is_empty(data[0]):
                notes.fixes.append("one_item_list")
                return data[0]
        elif kind in _CONTAINERS and isinstance(data, str) and re.match(r'\s*(?:[\[{"]|```)', data):
            self._decodable -= len(data)
            if self._decodable < 0:
                return data
            try:
                inner, fixes = parse_all(re.sub(r"\A```\w*|```\Z", "", data.strip()))
            except BadSyntax:
                return data
            if len(path) < MAX_DEPTH and "unquoted_value" not in fixes:
                notes.fixes += ["double_encoded", *fixes]
                return inner
        return data

    def _array(self, data: Any, shape: Shape, path: Path, notes: Notes) -> Any:
        if not isinstance(data, list):
            if shape.strict or shape.prefix or not _is_lone_item(data, shape.inner, path):
                notes.misfits += 1
                return data
            notes.fixes.append("one_for_list")
            data = [data]
        elif len(data) == 1 and data[0] and isinstance(data[0], list) and not shape.prefix:
            if not shape.strict and shape.inner.kinds.isdisjoint(("array", "any")):
                notes.fixes.append("one_item_list")
                data = data[0]
        start = len(notes.doubts)
        items = [self.fit(each, shape.item(n), (*path, n), notes) for n, each in enumerate(data)]
        if 0 < len(notes.doubts) - start < len(data):
            # Among real words, "string" is one too.
            notes.doubts[start:] = [
                each
                for each in notes.doubts[start:]
                if len(each.path) > len(path) + 1
                or str(each.got).strip('"').lower() not in TYPE_WORDS
            ]
        return items

    def _mapping(self, data: dict[str, Any], shape: Shape, path: Path, notes: Notes) -> Any:
        if not path and len(data) <= 3 and keys.is_error(data) and data.keys() & keys.ERRORS:
            notes.doubt("error_object", "This looks like an error, not an answer.", (), shown(data))
        key_shape = shape.prefix[0] if shape.prefix else ANY
        fitted: dict[str, Any] = {}
        for key, value in data.items():
            where, name = (*path, key), key
            if key_shape.kind in ("choice", "int", "float", "date", "bool"):
                own = Notes()
                read = fit_scalar(key, key_shape, where, own, False)
                name = read if isinstance(read, str) else dump(read)
                own.fixes = own.fixes if name != key else []
                notes.take(own)
            elif key[:1] in ".…<" and is_placeholder(key, "key", False):
                notes.doubt("placeholder", "This key looks like a placeholder.", where, shown(key))
            if name in fitted:
                notes.reject("duplicate_key", "This key repeats an earlier one.", where)
            fitted[name] = self.fit(value, ANY if shape is ANY else shape.inner, where, notes)
        return fitted

    def _record(self, data: dict[str, Any], shape: Shape, path: Path, notes: Notes) -> Any:
        slots = shape.slots
        known: dict[str, Any] = {}
        unknown: dict[str, Any] = {}
        key_of_field: dict[str, str] = {}
        for given, value in data.items():
            key = given if given in slots else keys.respelt(given, shape)
            if key is None:
                unknown[given] = value
                continue
            if key != given:
                notes.fixes.append("key_spelling")
            first = key_of_field.setdefault(slots[key].field, key)
            if first in known and slots[first].shape is slots[key].shape:
                known[first] = Repeated([known[first], value])
            else:
                known[key] = value
        fitted = {}
        for key, value in known.items():
            slot = slots[key]
            if (
                value is None
                and slot.empty_default
                and not shape.strict
                and slot.shape.kind in _CONTAINERS
            ):
                notes.fixes.append("null_for_empty")
            else:
                fitted[key] = self.fit(value, slot.shape, (*path, key), notes)
        notes.misfits += len(shape.required - key_of_field.keys())
        if unknown and shape.extra == "forbid":
            notes.misfits += len(unknown)
        elif unknown:
            keys.judge_unknown(unknown, known, shape, self._plan.shape.names, path, notes)
        self._check_example(fitted, path, notes)
        _check_names(fitted, shape, path, notes)
        for key, value in unknown.items():
            kept = shape.extra == "allow"
            fitted[key] = self.fit(value, ANY, (*path, key), notes) if kept else value
        return fitted

    def _check_example(self, fitted: Any, path: Path, notes: Notes) -> None:
        if fitted and any(_copies(_essence(fitted), each) for each in self._examples):
            message = "This is the example from the format. Answer from the input instead."
            notes.doubt("example_echo", message, path, shown(fitted))

    def _once(self, data: Any, shape: Shape, path: Path, notes: Notes, nullable: bool) -> Any:
        key = id(data), shape, path
        if key not in self._tried:
            read = self._union if shape.kind == "union" else self._custom
            self._tried[key] = data, *read(data, shape, path, nullable)
        _, fitted, found = self._tried[key]
        notes.take(found)
        return fitted

    def _attempt(self, data: Any, shape: Shape, path: Path, nullable: bool) -> tuple[Any, Notes]:
        notes = Notes()
        return self.fit(data, shape, path, notes, nullable), notes

    def _union(self, data: Any, union: Shape, path: Path, nullable: bool) -> tuple[Any, Notes]:
        if isinstance(data, Plain):
            data = data.typed
        branches = [each for each in union.branches if not _wrong_tag(data, each)] or union.branches
        tried = [self._attempt(data, branch, path, nullable) for branch in branches]
        best = min(range(len(tried)), key=lambda index: tried[index][1].cost)
        fitted, notes = tried[best]
        if notes.fails:
            return fitted, notes
        if notes.fixes and any(
            found.cost == notes.cost and other != fitted for other, found in tried
        ):
            notes.reject(
                "ambiguous",
                "This fits more than one of the allowed forms. Write one of them exactly.",
                path,
                shown(data),
            )
        elif (
            isinstance(data, Number)
            and isinstance(fitted, str)
            and {"decimal", "str"} <= union.kinds
        ):
            # Quoted to keep its digits, it would be read as the string.
            if Number(repr(float(data.text))) != data:
                notes.reject(
                    "decimal_parsing", "Input should have at most 15 digits", path, shown(data)
                )
            return data, notes
        elif union.check and any(
            not found.misfits and found.dropped > notes.dropped for _, found in tried
        ):
            # If this branch broke a bound, pydantic would fall back on one that drops keys.
            try:
                union.check(union.branches.index(branches[best]), dump(fitted))
            except ValidationError as error:
                found = tidy_under(problems_of(error), branches[best])
                notes.problems += [each._replace(path=(*path, *each.path)) for each in found]
        return fitted, notes

    def _custom(self, data: Any, shape: Shape, path: Path, nullable: bool) -> tuple[Any, Notes]:
        """A user's validator that rewrites the input comes first; its output is what is checked."""
        fitted, notes = self._attempt(data, shape.inner, path, nullable)
        if not any(notes.cost) or any(each.code in _DEFECTS for each in notes.problems):
            return fitted, notes
        try:
            output = shape.probe(dump(data))
        except Exception:  # it wants other input or more context; the real validation will say
            return fitted, notes
        try:
            seen = from_python(output)
        except (TypeError, ValueError):  # it built the final object itself
            return data, Notes(doubts=[each for each in notes.doubts if each.code != "unknown_key"])
        if seen == data:
            return fitted, notes
        _, after = self._attempt(seen, shape.inner, path, nullable)
        if isinstance(seen, dict) and not after.misfits and notes.dropped:
            # A validator may copy a key to its field and leave the old one in place.
            after.doubts = [each for each in after.doubts if not _was_copied(each.path, seen)]
        return (fitted, notes) if set(after.fixes) - {"exact_number"} else (data, after)


_DEFECTS = ("duplicate_key", "elided")


def _was_copied(path: Path, seen: dict[str, Any]) -> bool:
    return bool(path) and path[-1] in seen and list(seen.values()).count(seen[str(path[-1])]) > 1


def _wrong_tag(data: Any, branch: Shape) -> bool:
    if branch.kind != "record" or not isinstance(data, dict):
        return False
    for key, slot in branch.slots.items():
        if slot.shape.kind == "choice" and len(slot.shape.choices) == 1 and key in data:
            notes = Notes()
            fit_scalar(data[key], slot.shape, (), notes, False)
            if notes.misfits:
                return True
    return False


def _is_item(data: dict[str, Any], item: Shape) -> bool:
    records = (shape for shape in item.options if shape.kind == "record")
    return any(sum(key in shape.slots for key in data) * 2 > len(data) for shape in records)


def _is_lone_item(data: Any, item: Shape, path: Path) -> bool:
    """Whether a value that is not an array is surely one item, and not several or none."""
    if path and isinstance(path[-1], int):
        return False  # [1, 2] for a table may be one row or two
    if isinstance(data, dict):
        return bool(data) and "record" in item.kinds
    if isinstance(data, Number):
        return bool(path) and not item.kinds.isdisjoint(("int", "float", "decimal"))
    if not isinstance(data, str) or not path or item.kinds.isdisjoint(("str", "choice", "date")):
        return False
    if data.lower() in (*NULL_WORDS, *GAP_WORDS, "-", "empty") or data.lower().startswith("no "):
        return False
    return bool(data.strip()) and not re.search(r"[,;|/\n\[\]、\uff0c&]| and | or ", data)


def _check_names(fitted: dict[str, Any], record: Shape, path: Path, notes: Notes) -> None:
    """Doubt ``{"name": "name", "email": "email"}`` and ``{"name": "unknown", "email": ""}``."""
    texts = [
        key for key, slot in record.slots.items() if slot.required and slot.shape.kind == "str"
    ]
    values = [fitted.get(key) for key in texts]
    if len(texts) > 1 and all(
        isinstance(value, str) and value.lower() in (key.lower(), "", *NULL_WORDS)
        for key, value in zip(texts, values, strict=True)
    ):
        notes.doubt(
            "placeholder", "These values are blanks. Write the real ones.", path, shown(fitted)
        )


def _copies(data: Any, example: Any) -> bool:
    if isinstance(data, dict) and isinstance(example, dict):
        texts = [key for key, value in example.items() if isinstance(value, str | dict | list)]
        if len(texts) > 1:  # a changed number does not make it an answer
            return all(data.get(key) == example[key] for key in texts)
    return bool(data == example)


def _essence(data: Any) -> Any:
    """Data without the empty members that a copy of it may add."""
    if isinstance(data, dict):
        return {key: _essence(value) for key, value in data.items() if not is_empty(value)}
    return [_essence(each) for each in data] if isinstance(data, list) else data
