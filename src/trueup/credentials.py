"""The credentials that this process knows, and their removal from anything stored or shown."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from itertools import takewhile

TYPE_CHECKING = False  # `trueup dispatch` loads this, and starts without typing and urllib
if TYPE_CHECKING:
    from typing import Any

REDACTED = "[redacted]"
_SECRET_NAME = re.compile(
    r"(?:(?:^|[_-]|(?-i:(?<=[a-z])(?=[A-Z])))(?:api[_-]?key|key|sig|signature)"
    r"|token|secret|password|passwd|credentials?)$",
    re.IGNORECASE,
)
_SECRET_PARAMETERS = ("auth", "authorization", "code", "jwt", "pass", "pwd")
_PROVIDER_KEY = re.compile(
    r"(?:API_KEY|AUTH_TOKEN|OAUTH_TOKEN|SECRET_ACCESS_KEY|SESSION_TOKEN|(?:PG|NATS_)PASSWORD)$"
)

MIN_FRAGMENT = 10

_spellings: set[str] = set()
_scanned: object = None  # the environment as it was when its keys were last looked for


def looks_secret(name: str) -> bool:
    """Whether a variable, header or query parameter is named like a credential."""
    return _SECRET_NAME.search(name) is not None


def is_distinctive(secret: str) -> bool:
    """Whether text can be searched for it, without finding ordinary words."""
    return len(secret) >= 16 or (len(secret) >= 8 and any(c.isdigit() for c in secret))


def remember(secret: str | None) -> None:
    """Know a credential from now on. Placeholders such as ``dummy`` are ordinary words."""
    if not secret or secret in _spellings:
        return
    if is_distinctive(secret):
        _spellings.update({secret, json.dumps(secret)[1:-1]})
        if not re.fullmatch(r"[\w.~-]+", secret, re.ASCII):
            from urllib.parse import quote

            _spellings.add(quote(secret, safe=""))


def known() -> list[str]:
    """Every spelling of every known credential, longest first.

    That includes the providers' keys in the environment, used by this process or not.
    """
    global _scanned
    # Walking os.environ decodes every name, which costs more than a whole recording's write.
    environment = getattr(os.environ, "_data", os.environ)
    if environment != _scanned:
        snapshot = dict(environment)
        for name in filter(_PROVIDER_KEY.search, os.environ):
            remember(os.environ.get(name, "").strip())
        _scanned = snapshot
    return sorted(_spellings.copy(), key=len, reverse=True)


def scrub(text: str) -> str:
    for secret in known():
        text = text.replace(secret, REDACTED)
    return text


def scrub_excerpt(text: str) -> str:
    """``scrub`` for text that may have been cut in the middle of a credential."""
    text = scrub(text)
    for secret in known():
        for start in range(len(secret) - MIN_FRAGMENT + 1):
            if (at := text.find(secret[start : start + MIN_FRAGMENT])) >= 0:
                shared = zip(secret[start:], text[at:], strict=False)
                size = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], shared))
                text = text.replace(secret[start : start + size], REDACTED)
    return text


def scrub_data(data: Any) -> Any:
    """JSON data with each of its strings scrubbed."""
    if isinstance(data, Mapping):
        return {scrub_data(name): scrub_data(value) for name, value in data.items()}
    if isinstance(data, list | tuple):
        return [scrub_data(item) for item in data]
    return scrub(data) if isinstance(data, str) else data


def holds_credential(data: bytes) -> bool:
    return any(os.fsencode(secret) in data for secret in known())


def public_url(url: str) -> str:
    """A URL without its password and secret query values, which become known credentials."""
    from urllib.parse import parse_qsl, unquote, urlencode, urlsplit, urlunsplit

    parts = urlsplit(url)
    remember(unquote(parts.password or parts.username or ""))
    query = []
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if looks_secret(name) or name.lower() in _SECRET_PARAMETERS:
            remember(value)
        else:
            query.append((name, value))
    host = parts.netloc.rpartition("@")[2]
    return urlunsplit((parts.scheme, host, parts.path.rstrip("/"), urlencode(query), ""))
