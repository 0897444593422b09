"""The least that a validated call can do with each plain HTTP client, or with plain files."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from calls.setup import HEADERS, ROUTE, Call, Setup, adapter


class Codec:
    """Builds request bodies around a schema computed once, and validates replies."""

    def __init__(self, s: Setup) -> None:
        from pydantic_core import from_json, to_json

        self.from_json, self.to_json, self.schema = from_json, to_json, s.schema
        spec = {"name": s.schema.__name__, "schema": s.schema.model_json_schema()}
        form = {"type": "json_schema", "json_schema": spec}
        self.tail = to_json({"model": s.model, "response_format": form})[1:]

    def encode(self, messages: list[dict[str, str]]) -> bytes:
        return b'{"messages":%b,%b' % (self.to_json(messages), self.tail)

    def text(self, body: bytes) -> str:
        return self.from_json(body)["choices"][0]["message"]["content"]

    def decode(self, body: bytes) -> Any:
        return self.schema.model_validate_json(self.text(body))


def over(s: Setup, post: Callable[[bytes], Any]) -> Call:
    """Turn a bytes-to-bytes function into a validated call; blocking ones repair once."""
    codec = Codec(s)

    def call(prompt: str) -> Any:
        text = codec.text(post(codec.encode(s.messages(prompt))))
        try:
            return s.schema.model_validate_json(text)
        except ValueError as error:
            turns = [*s.messages(prompt), {"role": "assistant", "content": text}]
            turns += s.messages(str(error))
            return codec.decode(post(codec.encode(turns)))

    async def acall(prompt: str) -> Any:
        return codec.decode(await post(codec.encode(s.messages(prompt))))

    return acall if s.mode == "async" else call


def http_client_opener(s: Setup) -> Callable[[bytes], Any]:
    from http.client import HTTPConnection

    connection = HTTPConnection("127.0.0.1", s.port)

    def open_reply(body: bytes) -> Any:
        connection.request("POST", ROUTE, body, HEADERS)
        return connection.getresponse()

    return open_reply


@adapter("floor/http.client", "pydantic", "start sync history repair")
def http_client_floor(s: Setup) -> Call:
    open_reply = http_client_opener(s)
    return over(s, lambda body: open_reply(body).read())


@adapter("floor/aiohttp", "aiohttp pydantic", "async")
def aiohttp_floor(s: Setup) -> Call:
    import aiohttp

    session = aiohttp.ClientSession(headers=HEADERS, connector=aiohttp.TCPConnector(limit=0))

    async def post(body: bytes) -> bytes:
        async with session.post(s.url, data=body) as response:
            return await response.read()

    return over(s, post)


def stored(s: Setup, get: Callable[[str], Any], put: Callable[[str, bytes], Any]) -> Call:
    from hashlib import sha256

    open_reply = http_client_opener(s)

    def post(body: bytes) -> bytes:
        key = sha256(body).hexdigest()
        if (reply := get(key)) is None:
            put(key, reply := open_reply(body).read())
        return reply

    return over(s, post)


@adapter("floor/files", "pydantic", "record hit")
def files_floor(s: Setup) -> Call:
    def get(key: str) -> bytes | None:
        try:
            with open(f"{s.directory}/{key}.json", "rb", buffering=0) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def put(key: str, value: bytes) -> None:
        with open(f"{s.directory}/{key}.json", "wb") as file:
            file.write(value)

    return stored(s, get, put)
