"""A connection to a site's nats-server, and the few JetStream requests that the mesh makes."""

from __future__ import annotations

import asyncio
import json
import logging
import os
import re
import ssl
from base64 import b64decode
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from trueup import credentials, extras
from trueup.errors import ConfigError
from trueup.events.errors import LogError
from trueup.events.remote import LOOPBACK

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg
    from nats.aio.subscription import Subscription

RETRY = 0.5  # seconds between attempts to connect
GATHER = 0.05  # after a batch: a line costs several times as much alone as it does with others
SECOND = 10**9
_OLDEST = (2, 10, 23)
_PAYLOAD = 8_000_000  # the largest event, in the base64 of a lookup's answer, with room to spare
_TIMEOUT = 30.0
_MISSING = (10014, 10037, 10059)  # no such consumer, message or stream
_TAKEN = 10071  # the subject already has a message


class Lost(LogError):
    """The connection or a stream has gone. Starting over mends it."""


class Server:
    """An address, with the credentials in the environment. Raises ``ConfigError``."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            host, port = parts.hostname, parts.port or 4222
        except ValueError:
            host = None
        if "@" in url or "?" in url:
            raise ConfigError("The NATS URL takes no credentials. Set NATS_USER and NATS_PASSWORD.")
        if not host or parts.scheme not in ("nats", "tls") or parts.path.strip("/"):
            raise ConfigError("Write the NATS URL as tls://HOST:PORT, or nats://127.0.0.1:PORT.")
        if parts.scheme == "nats" and host not in LOOPBACK:
            raise ConfigError(
                f"The password and events would go to {host} unencrypted. Use tls://."
            )
        self.url = f"{parts.scheme}://{f'[{host}]' if ':' in host else host}:{port}"
        self.user, self.password = os.environ.get("NATS_USER"), os.environ.get("NATS_PASSWORD")
        try:
            if not self.password and (file := os.environ.get("NATS_PASSWORD_FILE")):
                self.password = Path(file).read_text("utf-8-sig", "replace").strip()
            authority = os.environ.get("NATS_CA") or None
            is_secure = parts.scheme == "tls" or authority
            self.tls = ssl.create_default_context(cafile=authority) if is_secure else None
        except OSError as error:
            # Not the path: a password is easily put where its file's name belongs.
            raise ConfigError(
                f"Cannot read the file in NATS_PASSWORD_FILE or NATS_CA: {error.strerror}."
            ) from None
        if not (self.user and self.password):
            raise ConfigError(
                "An event can start an agent, so the mesh needs a login. Set NATS_USER, and "
                "NATS_PASSWORD or NATS_PASSWORD_FILE."
            )
        credentials.remember(self.password)
        self.nats = extras.require("nats")
        logging.getLogger("asyncio").addFilter(_is_news)


class Stored(NamedTuple):
    subject: str
    data: bytes
    headers: bytes
    time: str


@asynccontextmanager
async def connected(server: Server, site: str) -> AsyncIterator[Link]:
    """Raises ``ConfigError`` if the server will not do, and ``Lost`` for all that may pass.

    It never reconnects: what was in flight is then unknown, so its user starts over.
    """
    link, errors = Link(server, site), server.nats.errors
    try:
        await link.open()
        yield link
    except (errors.Error, OSError, EOFError) as error:
        cause = link.last_error or error
        raise Lost(f"Cannot reach {server.url}: {str(cause) or type(cause).__name__}") from None
    finally:
        with suppress(errors.Error, OSError):
            await asyncio.wait_for(link.client.close(), 2)


class Link:
    def __init__(self, server: Server, site: str) -> None:
        self.server, self.site = server, site
        self.client: Client = server.nats.NATS()
        self.last_error: Exception | None = None
        self._closed = asyncio.Event()

    async def open(self) -> None:
        server, errors = self.server, self.server.nats.errors

        async def on_error(error: Exception) -> None:
            self.last_error = error

        async def on_close() -> None:
            self._closed.set()

        try:
            await self.client.connect(
                server.url,
                user=server.user,
                password=server.password,
                tls=server.tls,
                name="trueup",
                error_cb=on_error,
                closed_cb=on_close,
                allow_reconnect=False,
                max_reconnect_attempts=1,
                reconnect_time_wait=0,
                connect_timeout=5,
                ping_interval=10,
            )
        except ssl.SSLCertVerificationError as error:
            raise ConfigError(
                f"The certificate of {server.url} is not trusted: {error.verify_message}. "
                "Name its authority's file in NATS_CA."
            ) from None
        except errors.SecureConnWantedError:
            raise ConfigError(f"{server.url} offers no TLS. Add `tls` to its config.") from None
        except errors.Error as error:
            if "authorization violation" not in str(error).lower():
                raise
            raise ConfigError(
                f"{server.url} refused the login. Check NATS_USER and NATS_PASSWORD."
            ) from None
        if fault := self._fault(self.client._server_info):  # nats-py has no public view of it
            raise ConfigError(f"The server at {server.url} {fault}. See `trueup docs fleet`.")

    def _fault(self, info: dict[str, Any]) -> str | None:
        version = str(info.get("version"))
        if tuple(map(int, re.findall(r"\d+", version)[:3])) < _OLDEST:
            return f"is version {version:.20}, and the mesh needs 2.10.23 or later"
        if not info.get("auth_required"):
            return "lets anyone in. Give it a user with a password"
        if not info.get("jetstream"):
            return "has no JetStream. Add `jetstream` to its config"
        if (domain := info.get("domain")) != self.site:
            has = f"the JetStream domain {domain!r:.80}" if domain else "no JetStream domain"
            return f"has {has}, but this site is {self.site!r}. The two must be the same"
        if info.get("max_payload", 0) < _PAYLOAD:
            return "would refuse large events. Set `max_payload: 8MB` at every site"
        return None

    async def until_lost(self, *work: Coroutine[Any, Any, object]) -> None:
        """Run them together until one ends. Requests would outwait a closed connection."""
        tasks = [asyncio.create_task(each) for each in (*work, self._closed.wait())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await asyncio.shield(_end(tasks))
        if self._closed.is_set():
            raise Lost(f"The connection to {self.server.url} was closed.")
        for task in done:
            task.result()

    async def _ask(self, subject: str, data: bytes, timeout: float, headers: Any = None) -> Any:
        errors = self.server.nats.errors
        try:
            reply = await self.client.request(subject, data, timeout, headers=headers)
            answer = json.loads(reply.data)
        except (errors.NoRespondersError, errors.TimeoutError, ValueError):
            raise Lost(f"JetStream does not answer on {subject:.60}.") from None
        if (error := answer.get("error")) is None:
            return answer
        if error.get("err_code") in (*_MISSING, _TAKEN):
            return None
        raise Lost(f"JetStream refused {subject:.60}: {error.get('description')}.")

    async def api(self, call: str, body: object = None, site: str | None = None) -> Any:
        """The answer of a site's JetStream, or ``None`` if what it names is not there."""
        data = b"" if body is None else json.dumps(body).encode()
        is_own = site in (None, self.site)
        prefix = "$JS.API" if is_own else f"$JS.{site}.API"
        return await self._ask(f"{prefix}.{call}", data, _TIMEOUT if is_own else 5)

    async def publish(
        self, subject: str, data: bytes, headers: dict[str, str] | None = None, first: bool = True
    ) -> bool:
        """Store a message. If it must be the ``first`` on its subject and is not, give False."""
        expected = {"Nats-Expected-Last-Subject-Sequence": "0"} if first else {}
        return bool(await self._ask(subject, data, _TIMEOUT, expected | (headers or {}) or None))

    async def stored(self, stream: str, which: str | int, site: str | None = None) -> Stored | None:
        """The last message on a subject, or the one with a sequence number."""
        query = {"seq" if isinstance(which, int) else "last_by_subj": which}
        if (answer := await self.api(f"STREAM.MSG.GET.{stream}", query, site)) is None:
            return None
        message = answer["message"]
        data, headers = (b64decode(message.get(key, "")) for key in ("data", "hdrs"))
        return Stored(message["subject"], data, headers, message["time"])


async def _end(tasks: list[asyncio.Task[object]]) -> None:
    ended = asyncio.gather(*tasks, return_exceptions=True)
    while not ended.done():  # Python 3.11's wait_for can swallow a cancellation
        ended.cancel()
        await asyncio.wait([ended], timeout=0.1)
    ended.exception()


def _is_news(record: logging.LogRecord) -> bool:
    """asyncio says this whenever a connection that nats-py upgraded to TLS is closed."""
    return not str(record.msg).startswith("returning true from eof_received()")


class Puller:
    """Pulls from JetStream consumers. nats-py's ``fetch`` cannot bound the bytes of a batch."""

    def __init__(self, link: Link, stream: str) -> None:
        self._client, self._stream = link.client, stream
        self._inbox, self._numbers = link.client.new_inbox(), count()
        self._subscription: Subscription | None = None

    async def pull(self, consumer: str, batch: int, wait: float = 0) -> list[Msg]:
        if self._subscription is None:
            self._subscription = await self._client.subscribe(f"{self._inbox}.*")
        when = {"expires": int(wait * SECOND)} if wait else {"no_wait": True}
        request = json.dumps({"batch": batch, "max_bytes": 2 * _PAYLOAD, **when}).encode()
        inbox = f"{self._inbox}.{next(self._numbers)}"
        call = f"$JS.API.CONSUMER.MSG.NEXT.{self._stream}.{consumer}"
        await self._client.publish(call, request, inbox)
        messages: list[Msg] = []
        while len(messages) < batch:
            message = await self._subscription.next_msg(wait + _TIMEOUT / 3)
            if message.reply:
                messages.append(message)
            elif message.subject == inbox:  # a status; that of an earlier pull means nothing now
                status = message.headers or {}
                if status.get("Status") == "503" or "Deleted" in status.get("Description", ""):
                    raise Lost(f"The stream {self._stream} was rebuilt.")
                break
        return messages
