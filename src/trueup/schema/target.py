"""An output type, prepared once: its JSON Schema and its validator."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from trueup.attempts import Problem, quote
from trueup.errors import InvalidReply, UnsupportedType
from trueup.schema import size

if TYPE_CHECKING:
    import jsonschema_rs
    from pydantic_core import ErrorDetails, ValidationError

T = TypeVar("T")
D = TypeVar("D")

MAX_TARGETS = 1024
MAX_MESSAGE = 400
_SHAPING = {"type", "properties", "required", "items", "prefixItems", "enum", "const", "$ref"}
_SHAPING |= {"anyOf", "oneOf", "allOf", "not", "if", "additionalProperties", "patternProperties"}


class Target(Generic[T]):
    """What a reply must fit. ``schema`` is shared: do not change it."""

    name: str
    schema: dict[str, Any]

    def __init__(self, output: Any) -> None:
        self.type = output
        self._derived: dict[Any, Any] = {}

    def validate(self, text: str) -> T:
        """Validate JSON text as it stands. Raises ``InvalidReply``."""
        raise NotImplementedError

    def derive(self, make: Callable[..., D], *arguments: Any) -> D:
        """``make(self, *arguments)``, computed once for this type."""
        key = (make, *arguments)
        try:
            made: D = self._derived[key]
        except KeyError:
            made = self._derived[key] = make(self, *arguments)
        return made


class PydanticTarget(Target[T]):
    """Anything that pydantic validates."""

    def __init__(self, output: Any) -> None:
        from pydantic import TypeAdapter

        from trueup.schema.generator import Generator

        super().__init__(output)
        try:
            self.adapter: TypeAdapter[T] = TypeAdapter(output)
            self.schema = self.adapter.json_schema(schema_generator=Generator)
        except Exception as error:  # pydantic has several kinds, and a type's hooks have theirs
            cause = " ".join(str(error).partition("\n\n")[0].split())
            raise UnsupportedType(
                f"{output!r} cannot be an output type: {cause}\nUse a pydantic model, a "
                "dataclass, a TypedDict, a list, union or literal of those, or a JSON Schema dict."
            ) from error
        self.name = output.__name__ if isinstance(output, type) else _short_name(output)
        self._validate_json = self.adapter.validator.validate_json

    def validate(self, text: str) -> T:
        try:
            value: T = self._validate_json(text)
        except ValueError as error:
            from pydantic import ValidationError

            if not isinstance(error, ValidationError):
                raise
            raise InvalidReply(problems_of(error)) from None
        return value


def _short_name(output: Any) -> str:
    """Such as ``list[Verdict]``, without the modules."""
    return re.sub(r"""('[^']*'|"[^"]*")|(?:[A-Za-z_<][\w>]*\.)+""", r"\1", str(output))[:80]


def problems_of(error: ValidationError) -> list[Problem]:
    """pydantic's errors as problems. Their paths still hold its labels for union branches."""
    return [_problem(each) for each in error.errors(include_url=False)]


def _problem(error: ErrorDetails) -> Problem:
    got = None if error["type"] in ("missing", "json_invalid") else quote(error["input"])
    return Problem(error["type"], error["msg"], error["loc"], got)


class SchemaTarget(Target[Any]):
    """A JSON Schema. Its values are plain JSON data."""

    def __init__(self, schema: dict[str, Any]) -> None:
        import jsonschema_rs

        super().__init__(schema)
        if schema and not schema.keys() & _SHAPING:  # most likely a sample of the answer
            raise UnsupportedType(
                "The JSON Schema names no type, so any reply would pass. One reads as in "
                '{"type": "object", "properties": {"score": {"type": "integer"}}}.'
            )
        try:
            size.refuse_runaway(schema)
            self._validator = jsonschema_rs.validator_for(
                schema, offline=True, validate_formats=True
            )
        except (ValueError, RecursionError, jsonschema_rs.ReferencingError) as error:
            cause = str(error).strip().splitlines()[0]
            raise UnsupportedType(f"The JSON Schema is not valid: {cause}") from error
        self.schema = schema
        self.name = str(schema.get("title") or "answer")
        self._wide = size.long_requirements(schema)

    def validate(self, text: str) -> Any:
        from pydantic_core import from_json

        try:
            data = from_json(text, allow_inf_nan=False)
        except ValueError as error:
            raise InvalidReply([Problem("json_invalid", f"Invalid JSON: {error}")]) from None
        if not self._validator.is_valid(data):
            raise InvalidReply(self._problems(data))
        return data

    def _problems(self, data: Any) -> list[Problem]:
        import jsonschema_rs

        # Each error holds a copy of its object. With very many keys missing, the first must do.
        if self._wide and size.lacks_many(data, self._wide):
            try:
                self._validator.validate(data)
            except jsonschema_rs.ValidationError as error:
                return [_schema_problem(error)]
        return list(map(_schema_problem, self._validator.iter_errors(data)))


def _schema_problem(error: jsonschema_rs.ValidationError) -> Problem:
    message = error.message
    if len(message) > MAX_MESSAGE:  # it starts with the whole value and ends with the reason
        message = f"{message[: MAX_MESSAGE // 4]}…{message[-MAX_MESSAGE // 2 :]}"
    return Problem(error.kind.name, message, tuple(error.instance_path))


_targets: dict[Any, Target[Any]] = {}


def target_for(output: Any) -> Target[Any]:
    """The target for a type or a JSON Schema dict. Raises ``UnsupportedType``."""
    key: Any
    if isinstance(output, type):
        key = output
    elif isinstance(output, Target):
        return output
    elif isinstance(output, Mapping):
        try:
            key = json.dumps(output, default=dict)
        except (TypeError, ValueError, RecursionError) as error:
            raise UnsupportedType(f"A JSON Schema must be JSON data: {error}") from error
    elif output is None or isinstance(output, str):
        raise UnsupportedType(f"{output!r} is not a type. For plain text, use caller.call(prompt).")
    else:
        # Literals and unions that differ only in order are equal, but a model sees the order.
        key = output, repr(output)
    try:
        return _targets[key]
    except KeyError:
        pass
    except TypeError:  # unhashable metadata; the target keeps its type alive, so the id is safe
        key = id(output)
        if key in _targets:
            return _targets[key]
    target = SchemaTarget(json.loads(key)) if isinstance(key, str) else PydanticTarget[Any](output)
    if len(_targets) >= MAX_TARGETS:
        _targets.clear()
    _targets[key] = target
    return target
