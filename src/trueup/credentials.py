"""The credentials that this process knows, and their removal from anything stored or shown."""

from __future__ import annotations

import json
import os
import re
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit, urlunsplit

REDACTED = "[redacted]"
_SECRET_NAME = re.compile(
    r"(?:^|[_-])(?:api[_-]?key|key|token|secret|password|passwd|credentials?|sig|signature)$",
    re.IGNORECASE,
)
_PROVIDER_KEY = re.compile(r"(?:API_KEY|AUTH_TOKEN|OAUTH_TOKEN|SECRET_ACCESS_KEY|SESSION_TOKEN)$")

_spellings: tuple[str, ...] = ()
_environment_size = -1


def looks_secret(name: str) -> bool:
    """Whether a variable, header or query parameter is named like a credential."""
    return _SECRET_NAME.search(name) is not None


def remember(secret: str | None) -> None:
    """Know a credential from now on. Placeholders such as ``dummy`` are ordinary words."""
    global _spellings
    if not secret or secret in _spellings:
        return
    if len(secret) >= 16 or (len(secret) >= 8 and any(c.isdigit() for c in secret)):
        forms = {secret, json.dumps(secret)[1:-1], quote(secret, safe="")}
        _spellings = tuple(sorted({*_spellings, *forms}, key=len, reverse=True))


def remember_environment() -> None:
    """Know the providers' keys in the environment, used by this process or not."""
    global _environment_size
    _environment_size = len(os.environ)
    for name in os.environ:
        if _PROVIDER_KEY.search(name):
            remember(os.environ[name].strip())


def known() -> tuple[str, ...]:
    """Every spelling of every known credential, longest first."""
    if len(os.environ) != _environment_size:
        remember_environment()
    return _spellings


def scrub(text: str) -> str:
    for secret in known():
        text = text.replace(secret, REDACTED)
    return text


def holds_credential(data: bytes) -> bool:
    return any(secret.encode() in data for secret in known())


def public_url(url: str) -> str:
    """A URL without its password and secret query values, which become known credentials."""
    parts = urlsplit(url)
    remember(unquote(parts.password or parts.username or ""))
    query = []
    for name, value in parse_qsl(parts.query, keep_blank_values=True):
        if looks_secret(name):
            remember(value)
        else:
            query.append((name, value))
    host = parts.netloc.rpartition("@")[2]
    return urlunsplit((parts.scheme, host, parts.path.rstrip("/"), urlencode(query), ""))
