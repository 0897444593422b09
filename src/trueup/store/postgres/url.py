"""A PostgreSQL URL, split into what may be shown and what may not."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import unquote

from trueup import credentials
from trueup.errors import ConfigError

# As libpq reads it. With a second @, a part of the password could pass for the host.
_URL = re.compile(
    r"postgres(?:ql)?://(?:(?P<user>[^:@/?]*)(?::(?P<password>[^@/]*))?@)?"
    r"(?P<place>[^@?\s\0]*)(?:\?(?P<query>[^@\0]*))?"
)
_HOST = re.compile(r"(\[[^\]]*\]|[^:]*)(:\d*)?")
_SECRET = re.compile(r".*(pass(word|wd)?|pwd|secret|_key)", re.IGNORECASE)
_PAIR = re.compile(r"[\w%-]+=.*", re.DOTALL)
_MALFORMED = (
    "A store's URL must look like postgresql://user:password@host:5432/database?name=value. "
    "In the user and the password, write @ as %40, / as %2F and & as %26."
)


class Url(NamedTuple):
    address: str
    secrets: tuple[tuple[str, str], ...]  # as parameters of a connection

    def __repr__(self) -> str:
        return self.address


def parse(url: object) -> Url:
    """Its secrets become known credentials. An error never quotes the URL."""
    found = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
    hosts = found["place"].partition("/")[0].split(",") if found else ()
    if found is None or not all(map(_HOST.fullmatch, hosts)):
        raise ConfigError(_MALFORMED)
    secrets = {"password": found["password"]} if found["password"] else {}
    public = []
    for pair in filter(None, (found["query"] or "").split("&")):
        if not _PAIR.fullmatch(pair):  # such as the rest of a password that holds an &
            raise ConfigError(_MALFORMED)
        name, _, value = pair.partition("=")
        if _SECRET.fullmatch(unquote(name)):
            secrets[unquote(name)] = value
        else:
            public.append(pair)
    for secret in secrets.values():
        credentials.remember(secret)
        credentials.remember(unquote(secret))
    user = f"{found['user']}@" if found["user"] else ""
    address = f"postgresql://{user}{found['place']}{'?' * bool(public)}{'&'.join(public)}"
    if "password=" in address.lower():  # after the wrong separator
        raise ConfigError(_MALFORMED)
    return Url(address, tuple((name, unquote(value)) for name, value in secrets.items()))
