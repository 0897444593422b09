"""Checks a request body against the types of the provider's official SDK."""

import warnings
from collections.abc import Iterator
from functools import cache

from pydantic import ConfigDict, TypeAdapter


@cache
def adapter(wire, stream):
    if wire == "anthropic":
        from anthropic.types import message_create_params as module

        name = "Message"
    elif wire == "responses":
        from openai.types.responses import response_create_params as module

        name = "Response"
    else:
        from openai.types.chat import completion_create_params as module

        name = "Completion"
    params = getattr(module, f"{name}CreateParams{'' if stream else 'Non'}Streaming")
    # In a list, since a TypedDict takes a config only from what surrounds it.
    return TypeAdapter(list[params], config=ConfigDict(extra="forbid"))


def consume(value):
    """Fields of type Iterable are validated only when they are read."""
    if isinstance(value, dict):
        value = value.values()
    elif not isinstance(value, list | Iterator):
        return
    for item in value:
        consume(item)


def check_gemini(body):
    from google.genai import types

    fields = {
        "contents": list[types.Content],
        "systemInstruction": types.Content,
        "generationConfig": types.GenerateContentConfig,
        "tools": list[types.Tool],
        "toolConfig": types.ToolConfig,
    }
    if unknown := body.keys() - fields.keys():
        raise ValueError(f"unknown fields {unknown}")
    if any(turn["role"] not in ("user", "model") for turn in body["contents"]):
        raise ValueError("unknown role")
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # the SDK only warns of an unknown enum
        for name, value in body.items():
            typed = TypeAdapter(fields[name])
            # The SDK also takes snake_case, which a round trip shows.
            kept = typed.validate_python(value)
            check_names(value, typed.dump_python(kept, by_alias=True, exclude_unset=True))


def check_names(sent, canonical):
    if isinstance(sent, dict):
        if sent.keys() != canonical.keys():
            raise ValueError(f"{list(sent)} should be {list(canonical)}")
        sent, canonical = list(sent.values()), [canonical[name] for name in sent]
    if isinstance(sent, list):
        for pair in zip(sent, canonical, strict=True):
            check_names(*pair)


def check_body(wire, body):
    """Raises ``ValueError``, or ``UserWarning`` for an unknown Gemini enum."""
    if wire == "gemini":
        check_gemini(body)
    else:
        consume(adapter(wire, bool(body.get("stream"))).validate_python([body]))
