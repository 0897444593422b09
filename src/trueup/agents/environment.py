"""The environment of a child process: this one's, without its credentials."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import TypeAlias

from trueup import credentials
from trueup.errors import ConfigError

Env: TypeAlias = Mapping[str, str | None]

_SECRET_WORD = re.compile(
    r"SECRET|PASSW(?:OR)?D|PASSPHRASE|CREDENTIAL|APIKEY|(?<!MAX_)TOKEN(?!S|IZER)|PRIVATE_KEY"
    r"|(?:^|_)(?:KEYS?|PAT|PASS|DSN|JWT|COOKIE|WEBHOOK)(?:_|$)|_(?:PWD|AUTH|HEADERS)$",
    re.IGNORECASE,
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s:@]*:[^/\s@]+@")


def is_credential(name: str, value: str) -> bool:
    if name.startswith("GIT_CONFIG_KEY_"):  # names a setting, and git fails without it
        return False
    named = credentials.looks_secret(name) or _SECRET_WORD.search(name)
    return bool(named or _PASSWORD_IN_URL.search(value))


def checked_env(env: Env | None) -> dict[str, str | None]:
    if not isinstance(env, Mapping | None):
        raise ConfigError(f"env must be a dict of names and values, not a {type(env).__name__}.")
    given = dict(env or {})
    for name, value in given.items():
        is_text = isinstance(name, str) and isinstance(value, str | None)
        if not is_text or "=" in name or "\0" in f"{name}{value}":
            raise ConfigError(f"env[{name!r}] must be text, or None to remove the variable.")
    return given


def child_environment(given: Env, own: re.Pattern[str] | None = None) -> dict[str, str]:
    """Only the credentials that are ``given``, or whose names are the child's ``own``, stay."""
    env = {}
    for name, value in {**os.environ, **given}.items():
        if value is not None and not is_credential(name, value):
            env[name] = value
        elif value is not None and (name in given or (own and own.fullmatch(name))):
            env[name] = value
            if not os.path.isabs(value):  # the path of a key file is no secret
                credentials.remember(value)
    return env


def own_credentials(env: Mapping[str, str], own: re.Pattern[str]) -> list[str]:
    """The variables to keep from the agent's shell."""
    return [name for name in env if own.fullmatch(name) and is_credential(name, env[name])]
