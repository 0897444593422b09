"""Serves a log on a Unix socket and HTTP. Dispatching can start an agent, so all need the token."""

from __future__ import annotations

import asyncio
import os
import secrets
import signal
import socket
import ssl
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from aiohttp import web

from trueup.errors import ConfigError
from trueup.events.errors import Busy
from trueup.events.file import FileLog, make_state
from trueup.events.journal import Journal
from trueup.events.locks import alone
from trueup.events.remote import LOOPBACK, read_token, socket_name
from trueup.events.routes import Routes

if TYPE_CHECKING:
    from trueup.events.mesh.bridge import Bridge


class Doors(NamedTuple):
    """``http`` is ``:PORT`` or ``HOST:PORT``. ``tls`` is a certificate's file and its key's."""

    socket: str | None = None
    http: str | None = None
    token_file: str | None = None
    tls: tuple[str, str | None] | None = None
    behind_proxy: bool = False


def serve(
    log: FileLog,
    doors: Doors,
    on_ready: Callable[[list[str], str], object],
    bridge: Bridge | None = None,
) -> None:
    """Serve until SIGINT or SIGTERM. ``on_ready`` gets the addresses and the token's file."""
    tcp, tls = doors.http and _tcp_address(doors), _tls(doors)
    path = os.path.abspath(doors.socket or f"{log.state}/daemon.sock")
    token_file = os.path.abspath(doors.token_file or f"{path}.token")
    with alone(log, "+daemon", "A daemon"), ExitStack() as stack:
        log.append(b"")
        make_state(log.state)
        try:
            token = _token(token_file)
            listeners = {f"unix:{path}": stack.enter_context(_unix_socket(path))}
            if tcp:
                family = socket.AF_INET6 if ":" in tcp[0] else socket.AF_INET
                listener = stack.enter_context(socket.create_server(tcp, family=family))
                host = f"[{tcp[0]}]" if ":" in tcp[0] else tcp[0]
                listeners[f"http{'s' * bool(tls)}://{host}:{listener.getsockname()[1]}"] = listener
        except OSError as error:
            raise ConfigError(
                f"The daemon cannot start: {error}. Check --socket, --http and --token-file."
            ) from error
        routes = Routes(log, stack.enter_context(Journal(log)), token)
        if bridge is not None:
            stack.enter_context(alone(log, "+mesh", "A daemon"))  # by which `status` knows
        asyncio.run(
            _run(routes, listeners, tls, bridge, lambda: on_ready(list(listeners), token_file))
        )


async def _run(
    routes: Routes,
    listeners: dict[str, socket.socket],
    tls: ssl.SSLContext | None,
    bridge: Bridge | None,
    on_ready: Callable[[], object],
) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    if bridge is not None:
        await bridge.prepare()
    # A lock lasts as long as its idle connection, so none may time out.
    runner = web.AppRunner(
        routes.application(), access_log=None, keepalive_timeout=1e9, shutdown_timeout=5
    )
    await runner.setup()
    try:
        for address, listener in listeners.items():
            secured = tls if address.startswith("https") else None
            await web.SockSite(runner, listener, ssl_context=secured).start()
        on_ready()
        meshing = bridge and asyncio.create_task(bridge.run())
        await stopped.wait()
        while meshing and meshing.cancel():
            await asyncio.wait([meshing], timeout=5)
    finally:
        await runner.cleanup()


def _tcp_address(doors: Doors) -> tuple[str, int]:
    host, _, port = (doors.http or "").rpartition(":")
    host = host.strip("[]") or "127.0.0.1"
    if not port.isdecimal() or int(port) > 65535:
        raise ConfigError(f"--http is {doors.http!r}. Write it as :4444 or HOST:4444.")
    if host not in LOOPBACK and not (doors.tls or doors.behind_proxy):
        raise ConfigError(
            f"On {host} the token and the events would travel unencrypted. Add --tls-cert and "
            "--tls-key, or --behind-proxy if a proxy in front does TLS."
        )
    return host, int(port)


def _tls(doors: Doors) -> ssl.SSLContext | None:
    if doors.tls is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(*doors.tls)
    except OSError as error:
        raise ConfigError(f"Cannot use the certificate {doors.tls[0]}: {error}") from error
    return context


def _token(path: str) -> str:
    """It is kept from one start to the next, so that clients carry on."""
    if not os.path.exists(path):
        draft = f"{path}.{secrets.token_hex(4)}"
        with open(draft, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{secrets.token_hex(32)}\n")
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    if os.stat(path).st_mode & 0o007:
        raise ConfigError(f"Every user can open the token in {path}. Run: chmod 600 {path}")
    return read_token(path)


@contextmanager
def _unix_socket(path: str) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX) as probe, suppress(FileNotFoundError):
        if stat.S_ISSOCK(os.stat(path).st_mode):
            if probe.connect_ex(socket_name(path)) == 0:
                raise Busy(f"Something already listens on {path}. Choose another --socket.")
            os.unlink(path)  # left by a daemon that was killed
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(socket_name(path))
        try:
            os.chmod(path, 0o600)  # nobody can connect before it listens
            yield listener
        finally:
            Path(path).unlink(missing_ok=True)
