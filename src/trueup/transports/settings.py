"""A transport's settings, and the rules for which credential may go to which address."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from urllib.parse import SplitResult, quote, unquote, urlsplit

from trueup import credentials
from trueup.errors import ConfigError, MissingKey
from trueup.transports.providers import PROVIDERS, Provider, own_url

_OLLAMA_PORT = 11434


class Settings:
    """What the user gave. It holds no connection, so it pickles."""

    def __init__(
        self,
        aliases: dict[str, str],
        base_url: str | None,
        api_key: str | None,
        api_key_env: str | None,
        headers: Mapping[str, str] | None,
    ) -> None:
        if api_key is not None and api_key_env is not None:
            raise ConfigError("Pass api_key or api_key_env, not both.")
        if not isinstance(api_key, str | None):
            raise ConfigError(f"api_key must be a str, not {type(api_key).__name__}.")
        if base_url is not None:
            split_url(base_url, "base_url")
        self.aliases = aliases
        self.base_url = base_url
        self.api_key = api_key and api_key.strip()
        self.api_key_env = api_key_env
        self.headers = {name.lower(): str(value).strip() for name, value in (headers or {}).items()}
        self.resolved: set[str] = set()  # the providers asked for so far
        self.owner: str | None = None  # the account that the explicit credentials belong to
        self.remember()

    def remember(self) -> None:
        credentials.remember(self.api_key)
        credentials.remember(os.environ.get(self.api_key_env or "", "").strip())
        for name, value in self.headers.items():
            if _is_secret(name):
                credentials.remember(value)
                credentials.remember(value.rpartition(" ")[2])  # without "Bearer"

    def passwords(self) -> list[str]:
        """The credentials in its headers and its address."""
        headers = (value for name, value in self.headers.items() if _is_secret(name))
        password = urlsplit(self.base_url or "").password
        return [*(value.rpartition(" ")[2] for value in headers), *filter(None, [password])]

    def url(self, provider: Provider) -> str | None:
        return self.base_url or own_url(provider)

    def access(self, name: str) -> tuple[SplitResult, dict[str, str], str | None]:
        """A provider's API root, the headers that go there, and its key."""
        provider = PROVIDERS[name]
        url = self._root(name)
        owns = self._owns(provider)
        headers = {key: value for key, value in self.headers.items() if owns or not _is_secret(key)}
        for header, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", header, re.ASCII):
                raise ConfigError("A name in headers= holds a character that HTTP does not allow.")
            check_header_value(value, f"The header {header!r}")
        if url.username is not None:
            headers["authorization"] = basic_auth(url)
        key = self._key(name, owns, optional=any(map(_is_secret, headers)))
        if key and url.username is not None and provider.key_header == "authorization":
            raise ConfigError(f"The address for {name} holds a password, and a key is set too.")
        return url._replace(netloc=url.netloc.rpartition("@")[2]), headers, key

    def _root(self, name: str) -> SplitResult:
        provider = PROVIDERS[name]
        text = self.url(provider)
        if text is None:
            raise ConfigError(f"{name} has no address. Set {provider.url_variable} or base_url=.")
        if name == "ollama" and "://" not in text:  # OLLAMA_HOST is "host" or "host:port"
            text = f"http://{text}" if re.search(r":\d", text) else f"http://{text}:{_OLLAMA_PORT}"
        url = split_url(text, "base_url" if self.base_url else provider.url_variable)
        path = url.path.rstrip("/")
        if not re.search(r"/v\d\w*(/|$)|/deployments/", path):
            path = path.removesuffix(provider.root.rpartition("/")[0]) + provider.root
        return url._replace(path=quote(path, "/%:@"), query=quote(url.query, "=&%:/+,"))

    def _owns(self, provider: Provider) -> bool:
        """Whether the credentials given in code are meant for this provider."""
        given = self.api_key or self.api_key_env or any(map(_is_secret, self.headers))
        if self.base_url or not given:  # with a base_url, all requests go to that one server
            return True
        if self.owner is None:
            aliased = {model.partition("/")[0] for model in self.aliases.values()}
            names = aliased & PROVIDERS.keys()
            if not names or "default" not in self.aliases:
                names |= self.resolved.copy()
            accounts = {PROVIDERS[name].account for name in names} or {provider.account}
            if len(accounts) > 1:
                raise ConfigError(
                    f"One key was given, but the models are of {' and '.join(sorted(accounts))}. "
                    "Put each key in its provider's environment variable, or make 'default' an "
                    "alias of the key's provider, with no alias of another."
                )
            self.owner = accounts.pop()
        return self.owner == provider.account

    def _key(self, name: str, owns: bool, optional: bool) -> str | None:
        provider = PROVIDERS[name]
        if owns and self.api_key:
            return check_header_value(self.api_key, "api_key")
        variables = provider.key_variables
        if owns and self.api_key_env:
            variables, optional = (self.api_key_env,), False
        elif self.base_url:
            return None
        elif not provider.needs_key:
            optional = True
        for variable in variables:
            if key := os.environ.get(variable, "").strip():
                credentials.remember(key)
                return check_header_value(key, f"The key in {variable}")
        if optional:
            return None
        if not re.fullmatch(r"[A-Z_][A-Z\d_]*|\w{1,19}", variables[0]):  # it may be a key
            raise MissingKey("api_key_env must name a variable. For the key itself, use api_key=.")
        taken = f"since the key given in code is for {self.owner}"
        other = "or give HTTPTransport an api_key" if owns else taken
        raise MissingKey(f"No key for {name}. Set {' or '.join(variables)}, {other}.")


def _is_secret(header: str) -> bool:
    return credentials.looks_secret(header) or "auth" in header or header == "cookie"


def check_header_value(value: str, what: str) -> str:
    # HTTP libraries quote a value that they reject, and this one may be a key.
    if not (value.isascii() and value.isprintable()):
        raise ConfigError(f"{what} holds a line break or a non-ASCII character. Copy it again.")
    return value


def split_url(text: str, what: str) -> SplitResult:
    """Parse an HTTP address. The error does not quote it, as it may hold a password."""
    try:
        url = urlsplit(text)
        host = url.hostname or ""
        labels = re.fullmatch(r"([\w-]{1,63}\.?)(?:(?<=\.)[\w-]{1,63}\.?)*|[\da-f:.]+", host, re.A)
        if url.scheme in ("http", "https") and labels and url.port != 0:
            credentials.public_url(text)  # learns the secrets in it
            return url
    except (ValueError, AttributeError, TypeError):
        pass
    raise ConfigError(f"{what} is not an address such as http://host:port/v1 or https://host/v1.")


def basic_auth(url: SplitResult) -> str:
    from base64 import b64encode

    token = b64encode(unquote(f"{url.username}:{url.password or ''}").encode()).decode()
    credentials.remember(token)
    return f"Basic {token}"
