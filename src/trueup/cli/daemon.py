"""Serve the log on a Unix socket (mode 0600) and, with --http, on TCP. It runs no consumers.

  trueup daemon --http :4444        binds 127.0.0.1, and prints its addresses and token file
  trueup events --log unix:.trueup/events.jsonl/daemon.sock
  TRUEUP_TOKEN_FILE=FILE trueup events --log http://127.0.0.1:4444
  curl -H "Authorization: Bearer $(cat FILE)" -d '{"type": "a.b", "payload": {}}' \\
      http://127.0.0.1:4444/events

Every request needs the token. On the socket, trueup finds it by itself, in SOCKET.token.

With --nats it also exchanges events with other sites (see `trueup docs fleet`). The login is
NATS_USER, with NATS_PASSWORD or NATS_PASSWORD_FILE, and NATS_CA names a private authority.

  trueup daemon --nats tls://nats.paris.example:4222 --site paris --peers tokyo,lima
"""

from __future__ import annotations

import argparse
import os

from trueup.cli import logs
from trueup.errors import ConfigError
from trueup.events.daemon import Doors, serve
from trueup.events.file import FileLog

_UNSEEN = "a client cannot see the server's sync_interval. Check that it is `always`."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--http", metavar="[HOST]:PORT", help="any host but loopback needs TLS or --behind-proxy")
    add("--socket", metavar="PATH", help="default: .trueup/LOG/daemon.sock beside the log")
    add("--token-file", metavar="FILE", help="made if it is not there (default: SOCKET.token)")
    add("--tls-cert", metavar="FILE", help="serve HTTPS with this PEM certificate")
    add("--tls-key", metavar="FILE", help="the certificate's private key")
    add("--behind-proxy", action="store_true", help="a proxy in front does TLS")
    add("--nats", metavar="URL", help="join a mesh through this site's nats-server")
    add("--site", metavar="NAME", help="that server's JetStream domain (default: TRUEUP_SITE)")
    add("--peers", metavar="A,B", default="", help="all the other sites")
    logs.add_log(parser)


def run(options: argparse.Namespace) -> int:
    if options.tls_key and not options.tls_cert:
        raise ConfigError("--tls-key needs --tls-cert.")
    if not isinstance(log := logs.log_of(options), FileLog):
        raise ConfigError(f"A daemon serves a file, not {log.address}. Name one with --log.")
    tls = options.tls_cert and (options.tls_cert, options.tls_key)
    doors = Doors(options.socket, options.http, options.token_file, tls, options.behind_proxy)
    bridge, about = None, []
    if options.nats is not None:
        from trueup.events.mesh.bridge import Bridge

        if not (site := options.site or os.environ.get("TRUEUP_SITE")):
            raise ConfigError("--nats needs --site, which is the server's JetStream domain.")
        bridge = Bridge(log, options.nats, site, options.peers.replace(",", " ").split())
        os.environ["TRUEUP_SITE"] = site
        about = [f"site: {site}, through {bridge.server.url}", f"note: {_UNSEEN}"]
    elif options.site or options.peers:
        raise ConfigError("--site and --peers go with --nats.")

    def announce(addresses: list[str], token_file: str) -> None:
        lines = [f"log: {log.address}", *about, *(f"listening: {each}" for each in addresses)]
        print(*lines, f"token file: {token_file}", sep="\n", flush=True)

    serve(log, doors, announce, bridge)
    return 0
