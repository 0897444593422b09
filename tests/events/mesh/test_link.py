"""The mesh refuses a connection or a server that would not be safe."""

import json
import re
import socket
import threading

import pytest

from support.nats_sites import LEAF_PASSWORD, PASSWORD, converge
from support.waiting import eventually


def refusal(host, *options, **env):
    done = host.run("daemon", *(options or host.mesh_options()), status=2, env=env)
    assert "dummy-password" not in done.stdout + done.stderr
    assert host.ids("_joined") == []
    return done.stderr


def test_a_client_needs_the_right_login_certificate_and_site(mesh):
    a = mesh.site("a")
    port = a.server.port
    assert "refused the login" in refusal(a, NATS_PASSWORD="dummy-password-but-wrong")
    assert "Set NATS_USER" in refusal(a, NATS_PASSWORD="")
    assert "No such file" in refusal(a, NATS_PASSWORD="", NATS_PASSWORD_FILE=PASSWORD)
    assert "not trusted" in refusal(a, NATS_CA="")
    assert "domain 'a', but this site is 'b'" in refusal(a, "--nats", a.server.url, "--site", "b")
    for url, cause in [
        (f"tls://trueup:{PASSWORD}@127.0.0.1:{port}", "takes no credentials"),
        (f"nats://127.1:{port}", "unencrypted"),  # this server, by a name not known as loopback
        (f"ws://127.0.0.1:{port}", "Write the NATS URL"),
    ]:
        assert cause in refusal(a, "--nats", url, "--site", "a")
    for name in "b.>", "API":
        assert "cannot name a site" in refusal(a, *a.mesh_options(name))
    assert "go with --nats" in refusal(a, "--site", "a")

    a.env["NATS_PASSWORD_FILE"] = str(a.write("password", a.env.pop("NATS_PASSWORD") + "\n"))
    a.join()
    eventually(lambda: "connected to" in a.run("status").stdout)
    assert "sync_interval" in a.output


def test_a_leaf_with_a_wrong_password_gets_nothing(mesh):
    a = mesh.site("a").join("b")
    b = mesh.site("b", leaf_password="dummy-password-but-wrong").join("a")
    ours, theirs = a.log.dispatch("job.sent"), b.log.dispatch("job.sent")
    eventually(lambda: a.server.log.count("authentication error") >= 2)
    assert "a: out of reach" in b.run("status").stdout
    assert (a.ids(), b.ids()) == ([ours.id], [theirs.id])

    b.server.kill()
    url = b.server.variables["HUB_URL"]
    b.server.variables["HUB_URL"] = url.replace("dummy-password-but-wrong", LEAF_PASSWORD)
    b.server.start()
    converge(a, b)


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("accounts", "lets anyone in"), ("max_payload", "max_payload: 8MB"), ("tls", "offers no TLS")],
)
def test_a_server_that_lacks_a_setting_is_refused(mesh, setting, cause):
    a = mesh.site("a", start=False)
    config = (a.server.folder / "site.conf").read_text()
    (a.server.folder / "hub.conf").write_text(re.sub(f"(?m)^{setting}.*", "", config))
    a.server.start()
    assert cause in refusal(a)


def test_an_old_server_is_refused(mesh):
    a = mesh.site("a", start=False)
    info = {"version": "2.10.9", "auth_required": True, "jetstream": True, "domain": "a"}

    def greet():
        with listener.accept()[0] as connection, connection.makefile("rb") as lines:
            connection.sendall(f"INFO {json.dumps(info)}\r\n".encode())
            for each in lines:
                if each == b"PING\r\n":
                    connection.sendall(b"PONG\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=greet, daemon=True).start()
        url = f"nats://127.0.0.1:{listener.getsockname()[1]}"
        said = refusal(a, "--nats", url, "--site", "a", NATS_CA="")
    assert "version 2.10.9, and the mesh needs 2.10.23" in said
