"""The daemon's HTTP interface: /events for anyone's programs, the rest for ``RemoteLog``."""

from __future__ import annotations

import asyncio
import hmac
import json
import re
from collections.abc import Awaitable, Callable
from contextlib import closing
from typing import TYPE_CHECKING, Any

from aiohttp import web

from trueup.errors import TrueupError
from trueup.events import reading
from trueup.events.archive import archive
from trueup.events.envelope import MAX_LINE, encode, read_input, refuse
from trueup.events.errors import BadEvent, Busy, LogReplaced
from trueup.events.file import FileLog
from trueup.events.journal import Journal
from trueup.events.lines import parse
from trueup.events.mesh.health import health
from trueup.events.remote import MAX_BODY
from trueup.events.spec import Subscription
from trueup.events.writing import cause_in, joined, new_events

if TYPE_CHECKING:
    from trueup.events.protocol import Hold

_STATUS = {BadEvent: 400, Busy: 423, LogReplaced: 409}
_FIELDS = ("type", "payload", "id", "thread", "parent", "source")


def _failure(status: int, kind: str, message: str) -> web.Response:
    response = web.json_response({"error": {"kind": kind, "message": message}}, status=status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    if status in (401, 403, 413):
        response.force_close()
    return response


class Routes:
    def __init__(self, log: FileLog, journal: Journal, token: str) -> None:
        self._log = log
        self._token = token.encode()
        self._journal = journal
        self._holds: dict[str, tuple[Hold, asyncio.BaseTransport]] = {}

    def application(self) -> web.Application:
        @web.middleware
        async def guard(
            request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
        ) -> web.StreamResponse:
            scheme, _, token = request.headers.get("Authorization", "").partition(" ")
            is_known = hmac.compare_digest(token.strip().encode(errors="replace"), self._token)
            if "Origin" in request.headers:
                return _failure(403, "origin", "Requests from browsers are refused.")
            if not is_known or scheme.lower() != "bearer":
                message = "The token is missing or wrong. Send Authorization: Bearer TOKEN."
                return _failure(401, "auth", message)
            try:
                if (request.content_length or 0) > MAX_BODY:
                    raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
                return await handler(request)
            except web.HTTPRequestEntityTooLarge:
                return _failure(413, "bad_event", f"The body is over {MAX_BODY >> 20} MiB.")
            except TrueupError as error:
                return _failure(_STATUS.get(type(error), 507), error.kind, str(error))
            except (ValueError, LookupError, TypeError, OverflowError) as error:
                return _failure(400, "bad_request", f"The request is malformed: {error!r:.200}")

        application = web.Application(middlewares=[guard], client_max_size=MAX_BODY)
        application.add_routes(
            [
                web.post("/events", self._dispatch),
                web.get("/events", self._events),
                web.get("/log/end", self._end),
                web.get("/log", self._read),
                web.post("/log", self._append),
                web.post("/locks/{name}", self._hold),
                web.post("/archive", self._archive),
                web.get("/mesh", self._mesh),
            ]
        )
        return application

    async def _dispatch(self, request: web.Request) -> web.Response:
        given, *_ = read_input(await request.read(), "the body") or [None]
        if not isinstance(given, dict) or "type" not in given or given.keys() - set(_FIELDS):
            refuse(f"Send a JSON object with a type. Its keys can be: {', '.join(_FIELDS)}.")

        def work() -> dict[str, Any]:
            thread, parent, journal = given.get("thread"), given.get("parent"), self._journal
            cause = (thread, None, 0) if parent is None else cause_in(journal, parent, thread)
            payloads, source = [given.get("payload", {})], given.get("source") or "http"
            (event,) = events = new_events(given["type"], payloads, cause, source, given.get("id"))
            is_new = bool(journal.append_new(events))
            first = event if is_new else journal.get(event.id) or event
            return {"id": first.id, "thread": first.thread, "new": is_new}

        return web.json_response(await asyncio.to_thread(work))

    async def _events(self, request: web.Request) -> web.StreamResponse:
        query = request.query
        response = web.StreamResponse(headers={"Content-Type": "application/jsonl"})
        if query.keys() - {"type", "thread"}:
            refuse("The query's keys can be: type, thread.")
        batches = reading.read(self._log, query.getall("type", []), query.get("thread"))
        with closing(batches):
            batch = await asyncio.to_thread(next, batches, None)  # a failure can still be a status
            await response.prepare(request)
            while batch is not None:
                await response.write(reading.as_lines(batch).encode())
                batch = await asyncio.to_thread(next, batches, None)
        return response

    async def _end(self, request: web.Request) -> web.Response:
        return web.json_response(self._log.end())

    async def _read(self, request: web.Request) -> web.Response:
        generation, offset, size = (int(request.query[k]) for k in ("generation", "offset", "size"))
        if offset < 0 or not 0 <= size <= 2 * MAX_LINE:
            raise ValueError("offset or size is out of range")
        return web.Response(body=self._log.read(generation, offset, size))

    async def _append(self, request: web.Request) -> web.Response:
        head, *lines = (await request.read()).split(b"\n")

        def work() -> bool:
            options, events = json.loads(head), [*filter(None, map(parse, lines))]
            data = joined(events, [*map(encode, events)])
            return self._log.append(data, options["guard"], options["sync"])

        return web.json_response(await asyncio.to_thread(work))

    async def _hold(self, request: web.Request) -> web.Response:
        name = request.match_info["name"]
        if not re.fullmatch(r"[\w+][\w.+-]{0,120}", name, re.ASCII) or request.transport is None:
            raise ValueError(name)
        self._free_abandoned()
        if (hold := self._log.hold(name)) is None:
            raise Busy(f"Another process holds {name}.")
        self._holds[name] = hold, request.transport
        self._watch_holds()
        return web.json_response(True)

    def _watch_holds(self) -> None:
        async def watch() -> None:  # for those who take locks on the file itself
            while self._holds:
                await asyncio.sleep(0.05)
                self._free_abandoned()

        if len(self._holds) == 1:
            self._watcher = asyncio.create_task(watch())

    def _free_abandoned(self) -> None:
        for name, (hold, transport) in list(self._holds.items()):
            if transport.is_closing():
                hold.release()
                del self._holds[name]

    async def _mesh(self, request: web.Request) -> web.Response:
        return web.json_response(await asyncio.to_thread(health, self._journal))

    async def _archive(self, request: web.Request) -> web.Response:
        given = json.loads(await request.read())
        given["from_files"] = [Subscription.from_data(each) for each in given["from_files"]]
        return web.json_response(await asyncio.to_thread(archive, self._log, **given))
