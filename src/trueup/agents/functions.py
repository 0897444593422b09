"""Typed Python functions as a model's tools."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import to_json

from trueup.attempts import describe
from trueup.errors import ConfigError
from trueup.messages import Tool
from trueup.schema import target_for
from trueup.schema.normal import normal_schema
from trueup.schema.target import problems_of


class Function:
    """Its signature is the tool's schema, and its docstring the description."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        name = function.__name__
        try:
            self.parameters = list(inspect.signature(function).parameters.values())
            hints = get_type_hints(function, include_extras=True)
            fields: dict[str, Any] = {}
            for index, each in enumerate(self.parameters):
                if each.name not in hints or each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                    raise TypeError(f"{each.name} must be a named parameter with a type")
                # Under a neutral name, since a parameter may be called json or model_config.
                default = ... if each.default is each.empty else each.default
                given = default if isinstance(default, FieldInfo) else Field(default)
                fields[f"p{index}"] = Annotated[hints[each.name], given], Field(alias=each.name)
            self.model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
        except (TypeError, ValueError, NameError, PydanticUserError) as error:
            raise ConfigError(f"{name} cannot be a tool: {error}") from error
        schema = {"properties": {}, **normal_schema(target_for(self.model))}
        self.tool = Tool(name, inspect.getdoc(function) or "", schema)

    def bind(self, arguments: str) -> Callable[[], Any]:
        """The call, ready to make. Raises ``ValueError`` with what to tell the model."""
        try:
            values = [value for _, value in self.model.model_validate_json(arguments or "{}")]
        except ValidationError as error:
            raise ValueError(
                f"The arguments were rejected:\n{describe(problems_of(error))}"
            ) from None
        pairs = list(zip(self.parameters, values, strict=True))
        leading = [value for each, value in pairs if each.kind is each.POSITIONAL_ONLY]
        return lambda: self.function(*leading, **{p.name: v for p, v in pairs[len(leading) :]})


def as_text(value: object) -> str:
    return value if isinstance(value, str) else to_json(value).decode()
