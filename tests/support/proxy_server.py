"""A loopback HTTP proxy that relays to one loopback port, whatever host is asked for."""

import select
import socket
from socketserver import BaseRequestHandler

from support.provider_server import LoopbackServer


class Relay(BaseRequestHandler):
    def handle(self):
        client, data = self.request, b""
        while b"\r\n\r\n" not in data:
            if not (more := client.recv(65536)):
                return
            data += more
        self.server.heads.append(data.partition(b"\r\n\r\n")[0].decode())
        with socket.create_connection(("127.0.0.1", self.server.target)) as upstream:
            if data.startswith(b"CONNECT"):
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                upstream.sendall(data)
            other = {client: upstream, upstream: client}
            while True:
                for source in select.select(list(other), [], [])[0]:
                    if not (data := source.recv(65536)):
                        return
                    other[source].sendall(data)


class ProxyServer(LoopbackServer):
    """``heads`` holds the head of each connection's first request."""

    def __init__(self, target):
        super().__init__(Relay)
        self.target = target
        self.heads = []
