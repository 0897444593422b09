"""Sites on loopback: real nats-servers with the manual's config, real daemons, and a relay."""

import asyncio
import json
import re
import socket
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, suppress

import nats
import trustme

from support.components import ROOT, TOOLS, need
from support.event_projects import Project
from support.waiting import eventually
from trueup.events import reading
from trueup.events.file import FileLog

SERVER = TOOLS / "servers" / "nats-server"
PASSWORD, LEAF_PASSWORD = "dummy-password-of-a-client", "dummy-password-of-a-leaf"
CONFIGS = dict(
    re.findall(r"```conf\n# (\S+)\n(.*?)```", (ROOT / "docs/fleet.md").read_text(), re.S)
)
SHARED_TYPES = ("_started", "_rejected", "_finished", "_halted", "_redriven", "*")


class Relay:
    """Passes bytes to a port of ours while it is started."""

    def __init__(self, port, target):
        self.port, self._target, self._server, self._sockets = port, target, None, []

    def start(self):
        relay = self

        class Server(socketserver.ThreadingTCPServer):
            allow_reuse_address = True

        class Handler(socketserver.BaseRequestHandler):
            def handle(self):
                with suppress(OSError), socket.create_connection(relay._target) as far:
                    relay._sockets += [self.request, far]
                    if relay._server:
                        back = threading.Thread(target=_pour, args=(far, self.request))
                        back.start()
                        _pour(self.request, far)
                        back.join()

        self._server = Server(("127.0.0.1", self.port), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02]).start()

    def stop(self):
        server, self._server = self._server, None
        if server:
            server.shutdown()
            _shut(self._sockets)
            server.server_close()


def _pour(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
    _shut([source, sink])


def _shut(sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


class Server:
    def __init__(self, mesh, name, config, **variables):
        self.name, self.port, self.process = name, mesh.port(), None
        self.url, self.folder = f"tls://127.0.0.1:{self.port}", mesh.folder / f"nats-{name}"
        self.folder.mkdir()
        for file, text in CONFIGS.items():
            (self.folder / file).write_text(text)
        issued = mesh.authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(self.folder / "cert.pem")
        issued.private_key_pem.write_to_path(self.folder / "key.pem")
        mesh.authority.cert_pem.write_to_path(self.folder / "ca.pem")
        own = {"SITE": name, "CLIENT_ADDRESS": f"127.0.0.1:{self.port}", "NATS_PASSWORD": PASSWORD}
        self._config, self.variables = config, own | variables
        mesh.stack.callback(self.kill)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def start(self):
        with (self.folder / "log").open("w") as log:
            command = [SERVER, "-c", self._config]
            self.process = subprocess.Popen(
                command, cwd=self.folder, env=self.variables, stderr=log
            )
        eventually(lambda: "Server is ready" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def use(self, work):
        """The result of an async function of a client."""

        async def run():
            tls = ssl.create_default_context(cafile=self.folder / "ca.pem")
            async with await nats.connect(self.url, user="trueup", password=PASSWORD, tls=tls) as c:
                return await work(c)

        return asyncio.run(run())


class Host(Project):
    """A log of a site, and the processes on it."""

    def __init__(self, mesh, server, name):
        (mesh.folder / name).mkdir()
        super().__init__(mesh.folder / name)
        self.server, self._stack = server, mesh.stack
        self.env |= {"NATS_USER": "trueup", "NATS_PASSWORD": PASSWORD}
        self.env["NATS_CA"] = str(server.folder / "ca.pem")

    def start(self, *arguments):
        """Python in the background. What it prints is added to ``output``."""
        with (self.folder / "output").open("a") as output:
            process = self.spawn(*arguments, stdout=output, stderr=output)
        self._stack.callback(end, process)
        return process

    @property
    def output(self):
        return self.read("output")

    def mesh_options(self, *peers):
        return "--nats", self.server.url, "--site", self.server.name, "--peers", ",".join(peers)

    def join(self, *peers, program=("-m", "trueup")):
        before = self.output.count("token file") if (self.folder / "output").exists() else 0
        self.bridge = self.start(*program, "daemon", *self.mesh_options(*peers))
        eventually(lambda: self.output.count("token file") > before or self.bridge.poll())
        assert self.bridge.poll() is None, self.output
        return self

    def follow(self, config="step.yaml", *more):
        return self.start("-m", "trueup", "consume", "-c", config, *more)

    def ids(self, *types):
        return [event.id for event in self.events(*types)]

    def everything(self):
        """What every log of a mesh should come to hold, by id."""
        events = (e for batch in reading.read(FileLog(self.path), SHARED_TYPES) for e in batch)
        return {e.id: (e.type, e.time, e.thread, e.parent, e.payload, e.meta) for e in events}

    def repeated_ids(self):
        """Readers hide a repeated id, so this looks at the lines."""
        ids = [json.loads(each)["id"] for each in self.path.read_bytes().split(b"\n")[:-1]]
        return len(ids) - len(set(ids))


def end(process):
    process.kill()
    process.wait()


class Mesh:
    """The first site is the hub. Each leaf reaches it through a relay of its own."""

    def __init__(self, folder):
        need(SERVER.exists(), "nats-server", "make fetch-servers")
        self.folder, self.authority, self.stack = folder, trustme.CA(), ExitStack()
        self._hub, self.hosts = None, []

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stack.close()
        for host in self.hosts:  # pytest shows it if the test failed
            with suppress(FileNotFoundError):
                print(f"--- {host.folder.name}\n{host.output[-3000:]}")

    def port(self):
        """It stays bound, so that no other test is given it while its server is down."""
        keeper = self.stack.enter_context(socket.socket())
        keeper.bind(("127.0.0.1", 0))
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return keeper.getsockname()[1]

    def site(self, name, start=True, leaf_password=LEAF_PASSWORD):
        if self._hub is None:
            self._hub = "127.0.0.1", self.port()
            leaves = {"LEAF_ADDRESS": f"127.0.0.1:{self._hub[1]}", "LEAF_PASSWORD": LEAF_PASSWORD}
            server = Server(self, name, "hub.conf", **leaves)
        else:
            relay = Relay(self.port(), self._hub)
            relay.start()
            self.stack.callback(relay.stop)
            url = f"tls://leaf:{leaf_password}@127.0.0.1:{relay.port}"
            server = Server(self, name, "leaf.conf", HUB_URL=url)
            server.relay = relay
        if start:
            server.start()
        return self.host(server, name)

    def host(self, server, name):
        self.hosts.append(Host(self, server, name))
        return self.hosts[-1]

    def pair(self):
        a, b = self.site("a"), self.site("b")
        return a.join("b"), b.join("a")


def converge(*hosts, seconds=60):
    def are_equal():
        time.sleep(0.1)  # reading whole logs takes CPU from those who write them
        first, *rest = (host.everything() for host in hosts)
        return all(first == other for other in rest)

    eventually(are_equal, seconds)
    assert [host.repeated_ids() for host in hosts] == [0] * len(hosts)
