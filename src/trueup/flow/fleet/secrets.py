"""Keeps credentials out of what is sent: each is replaced by the name of its variable."""

from __future__ import annotations

import os
import re

from trueup import credentials
from trueup.agents.driver import CLIInvoker
from trueup.agents.environment import is_credential
from trueup.flow.fleet.crew import FleetError
from trueup.transports.settings import Settings

# What local servers are given in place of a key.
_PLACEHOLDERS = {"", "dummy", "empty", "none", "unused", "not-needed", "ollama", "lm-studio"}
_ADVICE = (
    "Credentials are never sent to workers. Put it in a variable of each worker's environment, and "
    "name that: api_key_env= for a transport, PGPASSWORD for a store, or os.environ in the function"
)


class Variable(str):
    """The name of a variable, which arrives as the worker's value of it."""

    def __reduce__(self) -> tuple[object, ...]:
        return from_environment, ("", str(self), "")


class Secrets:
    """The credentials that this process knows, and those in its environment."""

    def __init__(self) -> None:
        self._names = {value.strip(): name for name, value in sorted(os.environ.items())}
        own = {
            value.strip(): name
            for name, value in sorted(os.environ.items())
            if _is_secret(name, value) and credentials.is_distinctive(value.strip())
        }
        self._names |= own
        self._all = sorted({*own, *credentials.known()}, key=len, reverse=True)

    def found_in(self, data: bytes) -> bool:
        return any(os.fsencode(secret) in data for secret in self._all)

    def pieces(self, text: str) -> list[str] | None:
        """Text and names of variables by turns, if it holds a credential that has a variable."""
        held = [secret for secret in self._all if secret in self._names and secret in text]
        if not held:
            return None
        pieces = re.split(f"({'|'.join(map(re.escape, held))})", text)
        pieces[1::2] = [self._names[secret] for secret in pieces[1::2]]
        return pieces

    def stripped(self, thing: object) -> dict[str, object] | None:
        """The attributes to send for a transport's settings or an invoker, whose keys are known."""
        if isinstance(thing, Settings):
            return self._settings(thing)
        return self._invoker(thing) if isinstance(thing, CLIInvoker) else None

    def _settings(self, settings: Settings) -> dict[str, object] | None:
        for password in settings.passwords():  # a longer one is found like any other
            if not credentials.is_distinctive(password) and password.lower() not in _PLACEHOLDERS:
                raise FleetError(f"A transport has a password in a header or its URL. {_ADVICE}.")
        if (key := settings.api_key or "").lower() in _PLACEHOLDERS:
            return None
        if key not in self._names:
            raise FleetError(f"A transport was given api_key=. {_ADVICE}.")
        return {**vars(settings), "api_key": Variable(self._names[key])}

    def _invoker(self, invoker: CLIInvoker) -> dict[str, object]:
        env = dict(invoker.env)
        for name, value in invoker.env.items():
            if value and _is_secret(name, value) and value.lower() not in _PLACEHOLDERS:
                env[name] = Variable(self._names.get(value.strip(), name))
                if credentials.is_distinctive(value) and value not in self._all:
                    self._all.insert(0, value)
        return {**vars(invoker), "env": env}

    def refusal(self, what: str, data: bytes) -> FleetError:
        names = [self._names.get(secret) for secret in self._all if os.fsencode(secret) in data]
        which = next((f"the value of {name}" for name in names if name), "one given in code")
        return FleetError(f"There is a credential in {what}: {which}. {_ADVICE}.")


def from_environment(*pieces: str) -> str:
    """On a worker, the text that ``Secrets.pieces`` took apart."""
    text = list(pieces)
    for index in range(1, len(text), 2):
        if not (value := os.environ.get(text[index], "").strip()):
            raise FleetError(
                f"it has no variable {text[index]}. The program uses that credential, and "
                "credentials are never sent. Set it in the environment of each worker"
            )
        credentials.remember(value)
        text[index] = value
    return "".join(text)


def _is_secret(name: str, value: str) -> bool:
    return is_credential(name, value) and not os.path.isabs(value)  # a key file's path is none
