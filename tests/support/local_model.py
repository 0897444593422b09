"""Runs the real llama.cpp server on a free loopback port."""

import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection

from support.components import ROOT, TOOLS, need


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=10)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@contextmanager
def serving():
    need((TOOLS / "smollm2-360m.gguf").exists(), "The local model", "make fetch-model")
    port = free_port()
    command = [sys.executable, ROOT / "scripts" / "local_model.py", "serve", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + 120
            while not is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("llama-server did not start; try `make model`")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
