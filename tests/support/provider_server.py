"""A scripted loopback server that speaks Chat, Responses, Messages, Gemini and the batch APIs.

    with ProviderServer(['{"score": 3}', Fail(429), Cut("abc"), Reset(), Stall()]) as server:
        transport = HTTPTransport(base_url=server.url)  # for a model of any provider

The script is a list of steps, whose last one repeats, or a function from a ``Seen`` to a step.
A step is a ``str``, an ``Answer`` or one of the classes below.
"""

import json
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from support.provider_batches import BatchService
from support.provider_formats import FORMATS, Answer, frame

__all__ = ["Answer", "Cut", "Drip", "Fail", "ProviderServer", "Raw", "Reset", "Seen", "Stall"]

ROUTES = {
    "/chat/completions": "chat",
    "/responses": "responses",
    "/messages": "anthropic",
    ":generateContent": "gemini",
    ":streamGenerateContent": "gemini",
}


@dataclass(frozen=True)
class Fail:
    """An error in the provider's format. With ``inside``, it comes in a 200 or a stream."""

    status: int = 500
    code: str | None = None
    message: str = "scripted failure"
    headers: dict = field(default_factory=dict)
    inside: bool = False


@dataclass(frozen=True)
class Raw:
    """Exactly this body, whatever was asked: bytes, JSON data, or a tuple of HTTP chunks."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass(frozen=True)
class Cut:
    """Half of an answer. Then the connection closes, or the stream ends as if all were well."""

    answer: Answer | str = "An answer that is long enough to be cut in the middle."
    clean: bool = False


@dataclass(frozen=True)
class Stall:
    """Silence until the client leaves: from the start, or after half of ``answer``."""

    answer: Answer | str | None = None


@dataclass(frozen=True)
class Drip:
    """A byte every 20 ms for ever, in the body or in the head."""

    in_head: bool = False


class Reset:
    """A TCP reset in place of a response."""


@dataclass(frozen=True)
class Seen:
    """A request for a model. ``peer`` tells connections apart, and is None inside a batch."""

    wire: str
    path: str
    headers: dict
    body: dict
    peer: tuple | None = None

    @property
    def stream(self):
        return bool(self.body.get("stream")) or ":stream" in self.path

    @property
    def turns(self):
        """The text of each turn but the system's."""
        turns = self.body.get("messages") or self.body.get("input") or self.body["contents"]
        said = [t.get("content") or t.get("parts") for t in turns if t.get("role") != "system"]
        return [
            text if isinstance(text, str) else "".join(p.get("text", "") for p in text or ())
            for text in said
        ]

    @property
    def prompt(self):
        return self.turns[0]


def as_answer(step):
    return Answer(step) if isinstance(step, str) else step


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        path = self.path.partition("?")[0]
        wire = next((wire for end, wire in ROUTES.items() if path.endswith(end)), None)
        if wire is None:
            self.act(self.server.batches.route(self.command, self.path, headers, data), None)
        else:
            seen = Seen(wire, self.path, headers, json.loads(data), self.client_address)
            self.act(self.server.step_for(seen), seen)

    do_GET = do_POST

    def act(self, step, seen):
        form = FORMATS[seen.wire if seen else "chat"]
        match as_answer(step):
            case Answer() as answer:
                self.server.stopping.wait(answer.delay)
                self.server.delivered.append(answer)
                self.write(self.render(answer, seen), answer.pace)
            case Fail(status, code, message, headers, inside=True) if seen.stream:
                events = [
                    *form.events(Answer("Half of"))[:1],
                    form.error_event(status, code, message),
                ]
                self.write(self.chunked(map(frame, events), headers))
            case Fail(status, code, message, headers, inside):
                self.write(
                    self.whole(
                        form.error(status, code, message), 200 if inside else status, headers
                    )
                )
            case Raw(tuple() as chunks, _, headers):
                self.write(self.chunked(chunks, headers))
            case Raw(body, status, headers):
                self.write(self.whole(body, status, headers))
            case Cut(answer, clean):
                self.write_half(answer, seen, b"0\r\n\r\n" if clean and seen.stream else b"")
                self.close_connection = not (clean and seen.stream)
            case Stall(answer):
                if answer is not None:
                    self.write_half(answer, seen)
                self.close_connection = True
                with suppress(OSError):
                    self.rfile.read(1)
                self.server.hangups.release()
            case Drip(in_head):
                head = b"X-Slow: " if in_head else b"Content-Length: 1000000\r\n\r\n"
                self.wfile.write(b"HTTP/1.1 200 OK\r\n" + head)
                while not self.server.stopping.wait(0.02):
                    self.wfile.write(b"a" if in_head else b" ")
            case Reset():
                linger = struct.pack("ii", 1, 0)
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                self.close_connection = True
            case tuple() as response:  # from the batch service
                self.write(self.whole(response[1], response[0], {}))
            case _:
                raise TypeError(f"not a step: {step!r}")

    def render(self, answer, seen):
        form = FORMATS[seen.wire]
        if seen.stream:
            return self.chunked(map(frame, form.events(answer)), {})
        return self.whole(form.body(answer), 200, {})

    def head(self, status, headers):
        fixed = {"x-request-id": "req_1", "date": self.date_time_string(self.server.batches.now())}
        lines = [
            f"{name}: {value}" for name, value in (fixed | self.server.headers | headers).items()
        ]
        return "\r\n".join([f"HTTP/1.1 {status} Scripted", *lines, "", ""]).encode()

    def whole(self, body, status, headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        fixed = {"content-type": "application/json", "content-length": len(data)}
        middle = len(data) // 2
        return [self.head(status, fixed | headers), data[:middle], data[middle:]]

    def chunked(self, chunks, headers):
        fixed = {"content-type": "text/event-stream", "transfer-encoding": "chunked"}
        framed = [b"%x\r\n%b\r\n" % (len(chunk), chunk) for chunk in (*chunks, b"")]
        return [self.head(200, fixed | headers), *framed]

    def write(self, parts, pace=0):
        for part in parts if pace else [b"".join(parts)]:
            self.wfile.write(part)
            self.server.stopping.wait(pace)

    def write_half(self, answer, seen, ending=b""):
        head, *parts = self.render(as_answer(answer), seen)
        half = max((len(parts) - 3) // 2, 1)  # short of the events that end a stream
        self.write([head, *parts[:half], ending])


class LoopbackServer(ThreadingTCPServer):
    """Serves in a thread while it is open, on a free port."""

    daemon_threads = True
    request_queue_size = 4096

    def __init__(self, handler, tls=None):
        super().__init__(("127.0.0.1", 0), handler)
        self.port = self.server_address[1]
        self.tls = tls
        self.origin = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        self.stopping = threading.Event()
        self.connections = set()
        self.bugs = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()
        self.drop_connections()
        if self.bugs:
            raise self.bugs[0]

    def drop_connections(self):
        for connection in self.connections.copy():
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def secured(self, connection):
        return self.tls.wrap_socket(connection, server_side=True) if self.tls else connection

    def process_request_thread(self, request, client_address):
        try:
            with request, self.secured(request) as connection:
                self.connections.add(connection)
                try:
                    self.finish_request(connection, client_address)
                finally:
                    self.connections.discard(connection)
        except OSError:
            pass  # the client left
        except Exception as bug:
            self.bugs.append(bug)


class ProviderServer(LoopbackServer):
    """``seen`` lists the requests, and ``delivered`` the answers that were sent whole."""

    def __init__(self, script=("ok",), tls=None):
        super().__init__(Handler, tls)
        self.script = script
        self.headers = {}  # for every response
        self.url = f"{self.origin}/v1"
        self.seen, self.delivered = [], []
        self.hangups = threading.Semaphore(0)  # released when a client leaves a Stall
        self.batches = BatchService(self.run_item)
        self.lock = threading.Lock()

    def step_for(self, seen):
        with self.lock:
            self.seen.append(seen)
            number = len(self.seen)
        if callable(self.script):
            return self.script(seen)
        return self.script[min(number, len(self.script)) - 1]

    def run_item(self, wire, body):
        """A batch item's status and body. A step that gives no response lets the item expire."""
        step = as_answer(self.step_for(Seen(wire, "batch", {}, body)))
        if isinstance(step, Answer):
            self.delivered.append(step)
            return 200, FORMATS[wire].body(step)
        if isinstance(step, Fail):
            return step.status, FORMATS[wire].error(step.status, step.code, step.message)
        return None, None
