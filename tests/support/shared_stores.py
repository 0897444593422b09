"""Programs that stand for other machines, and a line to PostgreSQL that can be cut."""

import select
import socket
import subprocess
import sys
import textwrap
import threading
from contextlib import ExitStack, suppress

import psycopg

from support.commands import environment

LEASE = 3.0

# As in containers: all have the same host name and process id, and none sees the others.
_ELSEWHERE = f"""
import os, sys, time, pickle
import trueup.store.postgres.presence, trueup.store.processes, trueup.store.receipts
trueup.store.postgres.presence.LEASE = {LEASE}
trueup.store.processes.machine = lambda: None
trueup.store.receipts.started = lambda pid: -1
from trueup import *
from trueup.testing import *
"""


class Machines(ExitStack):
    """Each program has a folder of its own, and the store's URL as ``URL``."""

    def __init__(self, folder, url):
        super().__init__()
        self.folder, self.url, self.count = folder, url, 0

    def start(self, code, **names):
        self.count += 1
        home = self.folder / f"machine{self.count}"
        home.mkdir()
        given = "".join(f"{name} = {value!r}\n" for name, value in names.items())
        head = f"{_ELSEWHERE}URL = os.environ['TRUEUP_STORE']\n{given}"
        (home / "program.py").write_text(head + textwrap.dedent(code))
        process = subprocess.Popen(
            [sys.executable, "-u", "-W", "error", "program.py"],
            cwd=home,
            env=environment(home, TRUEUP_STORE=self.url),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process


def output(process):
    """What it printed, once it has ended without a word of complaint."""
    out, err = process.communicate(timeout=120)
    assert (process.returncode, err) == (0, "")
    return out.strip()


def says(process, line):
    said = process.stdout.readline().strip()
    assert said == line, said or process.communicate()[1]


def query(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else None


class Line:
    """A loopback proxy. ``trips`` counts what clients have sent."""

    def __init__(self, server, url):
        self._port, self._listener = server.port, socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{server.port}/", f":{self._listener.getsockname()[1]}/")
        self.trips, self.cuts, self._trap = 0, 0, None

    def cut_at(self, marker, *, delivered=True, meanwhile=lambda: None):
        """Drop the next message that holds ``marker``, or if ``delivered`` the answer to it."""
        self._trap = marker, delivered, meanwhile

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as far:
            while True:
                source = select.select([client, far], [], [])[0][0]
                if not (data := source.recv(1 << 16)):
                    return
                self.trips += source is client
                if source is client and self._trap and self._trap[0] in data:
                    (_, delivered, meanwhile), self._trap = self._trap, None
                    if delivered:
                        far.sendall(data)
                        answer = b""
                        while not answer.endswith(b"Z\0\0\0\5I"):  # ready, in no transaction
                            answer += far.recv(1 << 16)
                    meanwhile()
                    self.cuts += 1
                    return
                (far if source is client else client).sendall(data)
