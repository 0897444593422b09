"""A log that a daemon serves, on a Unix socket or HTTP."""

from __future__ import annotations

import http.client
import json
import os
import select
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode, urlsplit

from trueup import credentials
from trueup.errors import ConfigError
from trueup.events.errors import BadEvent, Busy, LogError, LogReplaced
from trueup.events.ids import derived
from trueup.runtime import ForkSafe
from trueup.settings import state_folder

if TYPE_CHECKING:
    from trueup.events.protocol import Guard

MAX_BODY = 16 << 20
LOOPBACK = ("127.0.0.1", "::1", "localhost")
_PATIENCE = 30.0  # for a daemon that has answered before, and may be restarting
_ERRORS = {error.kind: error for error in (BadEvent, Busy, LogReplaced)}


def read_token(path: str | Path) -> str:
    try:
        return checked_token(Path(path).read_text("utf-8-sig", "replace"), str(path))
    except OSError as error:
        raise LogError(
            f"Cannot read the daemon's token from {path}: {error.strerror}. Start the daemon, "
            "or set TRUEUP_TOKEN or TRUEUP_TOKEN_FILE."
        ) from error


def checked_token(text: str, source: str) -> str:
    token = text.strip()
    if len(token) < 16 or not token.isascii() or not token.isprintable() or " " in token:
        raise ConfigError(f"The token in {source} must be one word of 16 or more ASCII characters.")
    credentials.remember(token)
    return token


def socket_name(path: str) -> str:
    """A socket's name may have only about 100 bytes, which a deep folder's full path exceeds."""
    return min(path, os.path.relpath(path), key=len)


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path: str, timeout: float) -> None:
        super().__init__("localhost", timeout=timeout)
        self._path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(socket_name(self._path))


class RemoteLog(ForkSafe):
    """A request may be sent twice, which is harmless: readers count each id once."""

    def __init__(self, address: str) -> None:
        self._socket = os.path.abspath(address[5:]) if address.startswith("unix:") else None
        self.address = f"unix:{self._socket}" if self._socket else address.rstrip("/")
        try:
            self._url = url = urlsplit("http://localhost" if self._socket else self.address)
            self._host, self._port = url.hostname or "127.0.0.1", url.port
        except ValueError as error:
            raise ConfigError(f"The log's address is not a URL: {error}") from None
        if url.username or url.query:
            raise ConfigError("The log's URL takes no password or query. Set TRUEUP_TOKEN.")
        if url.scheme == "http" and self._host not in LOOPBACK:
            raise ConfigError(f"The token would go to {self._host} unencrypted. Use https://.")
        self.state = str(state_folder() / f"daemon-{derived(self.address)[:12]}")
        self._token = self._find_token()
        self._has_answered = False
        super().__init__()

    def _start_afresh(self) -> None:
        self._local = threading.local()
        self._holds: list[_RemoteHold] = []

    def _find_token(self) -> str:
        if token := os.environ.get("TRUEUP_TOKEN"):
            return checked_token(token, "TRUEUP_TOKEN")
        if path := os.environ.get("TRUEUP_TOKEN_FILE") or (
            self._socket and f"{self._socket}.token"
        ):
            return read_token(path)
        raise ConfigError(
            f"{self.address} needs its token. Set TRUEUP_TOKEN_FILE to the file that the daemon "
            "named when it started, or TRUEUP_TOKEN to what is in it."
        )

    def end(self) -> tuple[int, int]:
        generation, size = json.loads(self.request("GET", "/log/end"))
        return generation, size

    def read(self, generation: int, offset: int, size: int) -> bytes:
        query = urlencode({"generation": generation, "offset": offset, "size": size})
        return self.request("GET", f"/log?{query}")

    def append(self, data: bytes, guard: Guard | None = None, sync: bool = True) -> bool:
        for hold in self._holds:
            hold.renew()
        while True:  # the guard goes with the first part
            cut = data.rfind(b"\n", 0, MAX_BODY // 2) + 1 or len(data)
            head = json.dumps({"guard": guard, "sync": sync}).encode()
            if not json.loads(self.request("POST", "/log", b"%b\n%b" % (head, data[:cut]))):
                return False
            if not (data := data[cut:]):
                return True
            guard = None

    def hold(self, name: str) -> _RemoteHold | None:
        try:
            self._holds.append(hold := _RemoteHold(self, name))
        except Busy:
            return None
        return hold

    def request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        if not hasattr(self._local, "connection"):
            self._local.connection = self._connect()
        return self._exchange(self._local.connection, method, path, body)

    def _connect(self) -> http.client.HTTPConnection:
        if self._socket:
            return _UnixConnection(self._socket, 600)
        is_plain = self._url.scheme == "http"
        kind = http.client.HTTPConnection if is_plain else http.client.HTTPSConnection
        return kind(self._host, self._port, timeout=600)

    def _exchange(
        self, connection: http.client.HTTPConnection, method: str, path: str, body: bytes | None
    ) -> bytes:
        deadline = time.monotonic() + _PATIENCE * self._has_answered
        while True:
            try:
                headers = {"Authorization": f"Bearer {self._token}"}
                connection.request(method, self._url.path + path, body, headers)
                response = connection.getresponse()
                data = response.read()
                break
            except (OSError, http.client.HTTPException) as error:
                connection.close()
                if time.monotonic() >= deadline:
                    message = f"Cannot reach the daemon at {self.address}: {error}. Is it running?"
                    raise LogError(message) from error
                time.sleep(0.1)
        self._has_answered = True
        if response.status == 200:
            return data
        try:
            failure: Any = json.loads(data)["error"]
            kind, message = str(failure["kind"]), failure["message"]
        except (ValueError, LookupError, TypeError):
            kind, message = "", f"status {response.status}; is it a trueup daemon?"
        raise _ERRORS.get(kind, LogError)(f"{self.address}: {message}")


class _RemoteHold:
    """The daemon keeps the lock for as long as this connection is open."""

    def __init__(self, log: RemoteLog, name: str) -> None:
        self._log, self._path = log, f"/locks/{quote(name, safe='')}"
        self._lock = threading.Lock()
        self._take()

    def _take(self) -> None:
        connection = self._log._connect()
        try:
            self._log._exchange(connection, "POST", self._path, b"")
        except BaseException:
            connection.close()
            raise
        self._socket: socket.socket = connection.sock

    def renew(self) -> None:
        """Take it again if the daemon has restarted. Raises ``Busy`` if another was quicker."""
        with self._lock:
            poll = select.poll()
            poll.register(self._socket, select.POLLIN)
            if poll.poll(0):
                lost = self._socket
                self._take()
                lost.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def release(self) -> None:
        self._log._holds.remove(self)
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
