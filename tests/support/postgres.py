"""A real PostgreSQL cluster on loopback, which asks for a password."""

import itertools
import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import psycopg

from support.components import need
from support.local_model import free_port

USER, PASSWORD = "trueup", "dummy-password-of-the-test-cluster"


def _programs():
    found = [
        *filter(None, [shutil.which("initdb")]),
        *Path("/usr/lib/postgresql").glob("*/*/initdb"),
    ]
    need(found, "PostgreSQL", "apt-get install postgresql")
    return Path(found[0]).resolve().parent


class Postgres:
    def __init__(self, **settings):
        self._programs, self._numbers = _programs(), itertools.count()
        self.port = free_port()
        self._settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            **settings,
        }
        self._user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        self.process = None

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="trueup-postgres-"))
        (self._folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        options = ["-U", USER, "--pwfile=password", "-A", "scram-sha-256", "-E", "UTF8", "-N"]
        assert self._run("initdb", *options).wait() == 0, self.log
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self._folder)

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def url(self, name="postgres", password=True):
        return f"postgresql://{USER}{f':{PASSWORD}' * password}@127.0.0.1:{self.port}/{name}"

    def database(self, password=True):
        """The URL of a new, empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name, password)

    def start(self):
        self.process = self._run("postgres", *(f"--{k}={v}" for k, v in self._settings.items()))
        while self.process.poll() is None:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url()):
                return
            time.sleep(0.05)
        raise RuntimeError(self.log)

    def stop(self, how=signal.SIGINT):
        """A fast shutdown, which ends every connection."""
        self.process.send_signal(how)
        self.process.wait()

    def kill(self):
        """A crash. The next start recovers from the write-ahead log."""
        self.process.send_signal(signal.SIGSTOP)  # so that it starts no more children
        children = psutil.Process(self.process.pid).children()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                child.kill()
        self.stop(signal.SIGKILL)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def restart(self):
        self.stop()
        self.start()

    def _run(self, program, *arguments):
        with (self._folder / "log").open("a") as log:
            return subprocess.Popen(
                [self._programs / program, "-D", "data", *arguments],
                cwd=self._folder,
                user=self._user,
                env={"LC_ALL": "C"},
                stdout=log,
                stderr=log,
            )
