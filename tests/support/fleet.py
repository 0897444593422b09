"""A real Dask cluster on loopback, each process of which has its own folder and environment."""

import asyncio
import itertools
import logging
import multiprocessing
import os
import select
import socket
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from socketserver import BaseRequestHandler

import dask
from distributed import Client, Scheduler, Worker

from support.provider_server import LoopbackServer
from support.waiting import eventually
from trueup import Dag, HTTPTransport, LLMCaller

LOOPBACK = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
QUIET = {"distributed.worker.profile.enabled": False}

# Forked from a process that has done the imports, a worker starts in a tenth of the time.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [__name__, "distributed", "trueup.flow.fleet.worker", "trueup.evals", "psycopg", "httpx"]
)


until = partial(eventually, seconds=120)  # a cluster is slower to come round


def _serve(role, folder, env, config, options, pipe):
    async def main():
        async with role(**LOOPBACK, **options) as server:
            pipe.send(server.address)
            await server.finished()

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    logging.disable(logging.ERROR)
    with dask.config.set({**QUIET, **config, "temporary-directory": folder}):
        asyncio.run(main())


class Cluster:
    """A worker's environment is ``env`` and its ``WORKER``. ``revives`` replaces dead ones."""

    def __init__(self, workers=2, threads=2, env=None, config=None, revives=False):
        self._size, self._threads, self._revives = workers, threads, revives
        self._env, self._config = env or {}, config or {}
        self.workers = []

    def __enter__(self):
        with ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="trueup-")))
            self._numbers, self._all, self._closing = itertools.count(), [], threading.Event()
            stack.callback(self._kill_all)
            self.scheduler = self._start(Scheduler, {})
            self.address = self.scheduler.address
            self.workers = [self.add_worker() for _ in range(self._size)]
            self.client = stack.enter_context(self.connect())
            self.executor = self.client.get_executor(pure=False)
            if self._revives:
                (reviver := threading.Thread(target=self._revive, daemon=True)).start()
                stack.callback(reviver.join)
                stack.callback(self._closing.set)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def connect(self, address=None):
        return Client(address or self.address, set_as_default=False)

    def add_worker(self, env=None):
        options = {"scheduler_ip": self.address, "nthreads": self._threads, "memory_limit": 0}
        return self._start(Worker, self._env if env is None else env, **options)

    def remove(self, worker):
        worker.kill()
        until(lambda: worker.address not in self.client.nthreads())

    def _start(self, role, env, **options):
        (folder := self._folder / str(next(self._numbers))).mkdir()
        ours, theirs = _processes.Pipe()
        label = f"worker-{folder.name}"
        env = {"PATH": os.defpath, "HOME": str(folder), "WORKER": label, **env}
        arguments = role, str(folder), env, self._config, options, theirs
        process = _processes.Process(target=_serve, args=arguments)
        process.start()
        self._all.append(process)
        with ours:
            theirs.close()
            process.address, process.label = ours.recv(), label
        return process

    def _revive(self):
        while not self._closing.wait(0.05):
            for index, worker in enumerate(self.workers):
                if not worker.is_alive():
                    with suppress(EOFError):  # it died again as it started
                        self.workers[index] = self.add_worker()

    def _kill_all(self):
        for process in self._all:
            process.kill()
        for process in self._all:
            process.join()


class Tap(LoopbackServer):
    """Stands between a client and the scheduler, and keeps all that the client sends."""

    def __init__(self, scheduler):
        super().__init__(_Relay)
        self.upstream = "127.0.0.1", int(scheduler.rpartition(":")[2])
        self.address = f"tcp://127.0.0.1:{self.port}"
        self.streams = []

    @property
    def sent(self):
        return b"".join(self.streams)


class _Relay(BaseRequestHandler):
    def handle(self):
        self.server.streams.append(stream := bytearray())
        with socket.create_connection(self.server.upstream) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    stream += data if source is self.request else b""
                    other[source].sendall(data)


def caller_of(server, store=None, key=None, **options):
    transport = HTTPTransport({"default": "openai/m"}, base_url=server.url, **key or {})
    return LLMCaller(transport, store=store, **options)


def mapping(caller, items, body, **options):
    """A Dag in the working folder, whose node ``each`` is ``body`` over ``items``."""
    dag = Dag(caller, name="flow", **options)
    dag.node("items")(lambda: list(items))
    dag.map("each", over="items")(body)
    return dag


def note(ledger, line):
    """An effect that can be counted, from any process."""
    with open(ledger, "a") as file:
        file.write(f"{line}\n")
    return line


def noted(ledger):
    return Path(ledger).read_text().split() if os.path.exists(ledger) else []
