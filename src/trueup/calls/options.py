"""The options that every kind of call takes, checked and put in one form."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, TypedDict

from trueup.errors import ConfigError
from trueup.messages import Params


class CallOptions(TypedDict, total=False):
    """The options of every call. Sampling settings are sent only if given."""

    system: str | None  # the system prompt
    max_repairs: int  # how often a rejected reply goes back (default: 2)
    lessons: str | Sequence[str] | None  # standing advice for the first request
    seed: int | str | None  # salts the key, to draw another sample (default: the caller's)
    timeout: float | timedelta | None  # seconds for one request (default: the caller's)
    temperature: float | None  # the sampling temperature
    max_tokens: int | None  # caps each reply; one that it cuts raises Truncated
    top_p: float | None  # the share of probability to sample from
    stop: str | Sequence[str] | None  # text at which the reply ends
    reasoning_effort: str | None  # in the provider's words, such as "low"
    extra_body: Mapping[str, Any] | None  # merged into the request body as it is


class Options(NamedTuple):
    system: str | None = None
    max_repairs: int = 2
    lessons: tuple[str, ...] = ()
    seed: int | str | None = None
    timeout: float | None = None
    params: Params = Params()
    params_json: str = "{}"  # as the key holds them


DEFAULTS = Options()


def settle(given: Mapping[str, Any]) -> Options:
    if not given:
        return DEFAULTS
    if unknown := given.keys() - CallOptions.__annotations__.keys():
        raise TypeError(
            f"Unknown option {min(unknown)!r}. The options are model, extra_check, "
            f"{', '.join(CallOptions.__annotations__)}. A provider's own go in extra_body."
        )
    if not isinstance(given.get("extra_body") or {}, Mapping):
        raise ConfigError("extra_body must be a dict.")
    max_tokens, timeout = given.get("max_tokens"), given.get("timeout")
    params = Params(
        _number("temperature", given.get("temperature")),
        None if max_tokens is None else count("max_tokens", max_tokens, 1),
        _number("top_p", given.get("top_p")),
        _texts("stop", given.get("stop")) or None,
        _text("reasoning_effort", given.get("reasoning_effort")),
        given.get("extra_body") or None,
    )
    return Options(
        _text("system", given.get("system")),
        count("max_repairs", given.get("max_repairs", DEFAULTS.max_repairs)),
        _texts("lessons", given.get("lessons")),
        checked_seed(given.get("seed")),
        None if timeout is None else seconds("timeout", timeout),
        params,
        DEFAULTS.params_json if params == DEFAULTS.params else _as_json(params),
    )


def count(name: str, value: object, least: int = 0) -> int:
    if type(value) is not int or value < least:
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return value


def positive(name: str, value: object) -> float:
    if not (number := non_negative(name, value)):
        raise ConfigError(f"{name} must be more than 0, not {value!r}.")
    return number


def seconds(name: str, value: float | timedelta) -> float:
    return positive(name, value.total_seconds() if isinstance(value, timedelta) else value)


def checked_seed(seed: object) -> int | str | None:
    if seed is None or (isinstance(seed, int | str) and not isinstance(seed, bool)):
        return seed
    raise ConfigError(f"seed must be a whole number or text, not {seed!r}.")


def _number(name: str, value: object) -> float | None:
    return None if value is None else non_negative(name, value)


def non_negative(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise ConfigError(f"{name} must be a number that is not negative, not {value!r}.")
    return float(value) + 0.0  # 0, 0.0 and -0.0 are one setting, with one key


def _text(name: str, value: object) -> str | None:
    if value is None or isinstance(value, str):
        return value
    raise ConfigError(f"{name} must be text, not {type(value).__name__}.")


def _texts(name: str, value: object) -> tuple[str, ...]:
    items = () if not value else (value,) if isinstance(value, str) else value
    if not isinstance(items, Sequence) or not all(isinstance(item, str) for item in items):
        raise ConfigError(f"{name} must be text or a list of texts.")
    return tuple(items)


def _as_json(params: Params) -> str:
    given = {name: value for name, value in params._asdict().items() if value is not None}
    try:
        return json.dumps(given, sort_keys=True, default=dict, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"extra_body must be JSON data: {error}") from error
