"""What a worker must share with the driver, and what must never reach it."""

import importlib
import os
import re
import sys
import threading
from contextlib import contextmanager

import pytest

from support.fleet import Tap, caller_of, mapping, note, noted, until
from support.flows import write
from support.postgres import PASSWORD
from trueup import ConfigError, Dag, FileStore, LLMCaller, cli_invoker
from trueup.calls import modes
from trueup.flow.fleet import on_dask

DRIVERS_KEY = "sk-dummy-of-the-driver-0123456789"


def asking(server, store, ledger, items=range(12), **options):
    def each(item, ctx):
        return [ctx.effect("note", note, str(ledger), item), ctx.call(f"Say {item}")]

    return mapping(caller_of(server, store, **options), items, each)


@contextmanager
def joined(cluster, **env):
    worker = cluster.add_worker(env)
    try:
        yield worker
    finally:
        cluster.remove(worker)


def test_credentials_come_from_the_workers_and_never_travel(cluster, server, url, monkeypatch):
    monkeypatch.setenv("TEST_API_KEY", DRIVERS_KEY)
    named = caller_of(server, url, {"api_key_env": "TEST_API_KEY"})
    given = caller_of(server, url, {"api_key": DRIVERS_KEY}, seed=1)
    header = caller_of(server, url, {"headers": {"Authorization": f"Bearer {DRIVERS_KEY}"}}, seed=2)
    invoker, environ = cli_invoker(env={"OTHER_TOKEN": DRIVERS_KEY, "LANG": "C"}), os.environ
    named.call("The driver has used its own key")

    def each(item, ctx):
        theirs = {invoker.env["OTHER_TOKEN"], environ["TEST_API_KEY"], DRIVERS_KEY}
        assert (len(theirs), invoker.env["LANG"]) == (1, "C")
        return [ask(f"Say {item}") for ask in (ctx.call, given.call, header.call)]

    with Tap(cluster.address) as tap, cluster.connect(tap.address) as client:
        run = mapping(named, range(4), each).run(executor=client.get_executor(pure=False))
    assert run.status == "done", run
    keys = {seen.headers["authorization"] for seen in server.seen[1:]}
    assert keys == {"Bearer sk-dummy-of-the-workers-0123456789"}
    assert (given.usage.requests, header.usage.requests, named.usage.requests) == (4, 4, 5)
    assert b"TEST_API_KEY" in tap.sent
    assert not [secret for secret in (DRIVERS_KEY, PASSWORD) if secret.encode() in tap.sent]


def test_a_credential_that_a_worker_cannot_have_is_refused(cluster, server, url, monkeypatch):
    literal, short, known = "sk-dummy-given-in-code-0123456789", "sk-12", "dummy-token-0123456789"
    monkeypatch.setenv("DRIVER_ONLY_TOKEN", known)
    invoker = cli_invoker(env={"DB_PASSWORD": "hunter2"})

    def keyed(key):
        return mapping(caller_of(server, url, {"api_key": key}), "a", lambda n, ctx: ctx.call(n))

    reading, cookie = Dag(), {"headers": {"Cookie": "hunter2"}}
    reading.node("a")(lambda: len(known))
    with Tap(cluster.address) as tap, cluster.connect(tap.address) as client:
        for dag, advice in [
            (keyed(literal), "was given api_key=.*api_key_env="),
            (mapping(caller_of(server, url, cookie), "a", lambda item: 1), "password in a header"),
            (keyed(short), "was given api_key=.*api_key_env="),
            (mapping(None, "a", lambda item: len(literal)), "credential in .*one given in code"),
            (mapping(None, "a", lambda item: len(url)), "credential in .*PGPASSWORD"),
            (mapping(None, "a", lambda item: invoker.identity), "no variable DB_PASSWORD"),
            (reading, "no variable DRIVER_ONLY_TOKEN"),
        ]:
            with pytest.raises(ConfigError, match=advice) as caught:
                dag.run(executor=client.get_executor(pure=False))
            assert literal not in str(caught.value)
    secrets = literal, short, known, "hunter2", PASSWORD
    assert not [secret for secret in secrets if secret.encode() in tap.sent]
    assert server.seen == []


@pytest.mark.parametrize("ban", ["TRUEUP_MODE", "no_live"])
def test_the_drivers_ban_on_live_calls_holds_on_the_workers(cluster, server, url, monkeypatch, ban):
    caller = caller_of(server, url)
    caller.call("Say 0")

    def each(item, ctx):
        ctx.effect("note", note, ledger, item)
        thread = threading.Thread(target=lambda: try_call(f"On a thread {item}"))
        thread.start()
        thread.join()
        return ctx.call(f"Say {item}")

    def try_call(prompt):
        try:
            caller.call(prompt)
        except Exception as error:
            return error

    ledger = os.path.abspath("ledger")
    dag = mapping(caller, range(3), each)
    with monkeypatch.context() as patch:
        patch.setattr(modes, ban, True) if ban == "no_live" else patch.setenv(ban, "replay")
        run = dag.run(executor=cluster.executor)
    kinds = {target: error["kind"] for target, error in run.failures.items()}
    assert kinds == {"each@1": "cache_miss", "each@2": "cache_miss"}
    assert (len(server.seen), noted(ledger)) == (1, [])
    assert dag.run(executor=cluster.executor).status == "done"


def test_a_worker_without_the_key_says_so(cluster, server, url, monkeypatch):
    monkeypatch.setenv("DRIVER_API_KEY", DRIVERS_KEY)
    caller = caller_of(server, url, {"api_key_env": "DRIVER_API_KEY"})
    run = mapping(caller, "a", lambda item, ctx: ctx.call(item)).run(executor=cluster.executor)
    assert re.search("Set DRIVER_API_KEY.*worker tcp", run.failures["each@0"]["message"])


def test_a_worker_that_would_pass_the_drivers_gateway_is_refused(cluster, server, url, monkeypatch):
    def run(caller, executor=cluster.executor):
        return mapping(caller, "a", lambda item: item).run(executor=executor)

    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    with pytest.raises(ConfigError, match=r"has no OPENAI_BASE_URL.*api\.openai\.com"):
        run(LLMCaller("openai/m", store=url))
    assert run(caller_of(server, url)).status == "done"  # with a base_url, and no key for those
    with joined(cluster, PGPASSWORD=PASSWORD, OPENAI_BASE_URL=server.url) as worker:
        only = cluster.client.get_executor(workers=[worker.address])
        assert run(LLMCaller("openai/m", store=url), only).status == "done"
    with joined(cluster, ANTHROPIC_API_KEY="dummy"), pytest.raises(ConfigError, match="ANTHROPIC"):
        run(None)


def test_a_store_that_the_workers_do_not_share_is_refused(cluster, server, tmp_path):
    class Memory:
        def __init__(self):
            self.entries = {}

        def get(self, name):
            return self.entries.get(name)

        def swap(self, name, old, new):
            self.entries[name] = new
            return True

        def names(self, prefix=""):
            return [name for name in self.entries if name.startswith(prefix)]

    private = [FileStore("/proc/self/cwd/recordings")] * (sys.platform == "linux")
    for store in [Memory(), *private]:
        with pytest.raises(ConfigError, match=r"worker tcp://.* does not share the store"):
            asking(server, store, tmp_path / "ledger").run(executor=cluster.executor)
    assert (server.seen, noted(tmp_path / "ledger")) == ([], [])
    shared = asking(server, FileStore("shared"), tmp_path / "ledger")
    assert shared.run(executor=cluster.executor).usage.requests == 12
    assert not list(tmp_path.rglob("trueup-*"))


def test_another_database_under_the_same_url_is_refused(
    cluster, server, postgres, tmp_path, monkeypatch
):
    ours, theirs = (postgres.database().rpartition("/")[2] for _ in range(2))
    monkeypatch.setenv("PGDATABASE", ours)
    dag = asking(server, postgres.url(""), tmp_path / "ledger")
    with joined(cluster, PGPASSWORD=PASSWORD, PGDATABASE=theirs) as worker:
        executor = cluster.client.get_executor(pure=False, workers=[worker.address])
        with pytest.raises(ConfigError, match="does not share the store postgresql"):
            dag.run(executor=executor)
    assert (server.seen, noted(tmp_path / "ledger")) == ([], [])


@pytest.mark.parametrize(
    ("env", "cause"),
    [({}, "cannot open the store.*PGPASSWORD"), ({"TRUEUP_MODE": "replay"}, "TRUEUP_MODE=replay")],
)
def test_one_unfit_worker_stops_a_run_before_it_begins(cluster, server, url, tmp_path, env, cause):
    dag = asking(server, url, tmp_path / "ledger")
    with joined(cluster, **env) as worker, pytest.raises(ConfigError, match=cause) as caught:
        dag.run(executor=cluster.executor)
    assert worker.address in str(caught.value)
    assert (server.seen, noted(tmp_path / "ledger")) == ([], [])
    assert dag.resume(caught.value.run_id, executor=cluster.executor).usage.requests == 12


@pytest.mark.filterwarnings("ignore:raw-")
def test_an_unfit_worker_that_joins_later_does_no_work(cluster, url, tmp_path):
    ledger, late = tmp_path / "ledger", []

    def each(item):
        note(ledger, os.getpid())
        until((tmp_path / "go").exists)

    def join():
        until(lambda: noted(ledger))
        late.append(cluster.add_worker({}))

    (joining := threading.Thread(target=join)).start()
    try:
        with pytest.raises(ConfigError, match="was refused: it cannot open the store"):
            mapping(None, range(40), each, state=url).run(executor=cluster.executor)
    finally:
        (tmp_path / "go").touch()
        joining.join()
        cluster.remove(late[0])
    assert str(late[0].pid) not in noted(ledger)


def test_another_version_of_trueup_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(on_dask, "versions", lambda: "trueup 99")
    with pytest.raises(ConfigError, match=r"and the driver trueup 99. Install the same"):
        mapping(None, "a", lambda item: item).run(executor=cluster.executor)


@pytest.fixture
def module(tmp_path, monkeypatch, request):
    """Writes a module of the project, and imports it here."""
    name = f"project_{os.urandom(4).hex()}"
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(text):
        write(tmp_path, {f"{name}.py": text})
        sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module(name)

    yield load
    del sys.modules[name]


def test_a_worker_with_other_code_or_none_is_refused(cluster, module):
    text = "WORD = 'old'\ndef each(item):\n    return WORD\n"

    def run(loaded):
        return mapping(None, "a", loaded.each).run(executor=cluster.executor).artifacts["each"]

    with pytest.raises(ConfigError, match=r"cannot load the program's code.*upload_file"):
        run(loaded := module(text))
    cluster.client.upload_file(loaded.__file__)
    assert run(loaded) == ["old"]
    with pytest.raises(ConfigError, match=f"module {loaded.__name__} is not the code"):
        run(loaded := module(text.replace("old", "newer")))
    cluster.client.upload_file(loaded.__file__)
    assert run(loaded) == ["newer"]


def test_other_code_that_a_body_imports_gives_no_result(cluster, module, tmp_path):
    name = module("WORD = 'old'").__name__
    cluster.client.upload_file(str(tmp_path / f"{name}.py"), load=False)
    cluster.client.run(lambda dask_worker: sys.path.append(dask_worker.local_directory))
    module("WORD = 'newer'")
    dag = mapping(None, "a", lambda item: importlib.import_module(name).WORD)
    with pytest.raises(ConfigError, match=f"module {name} is not the code"):
        dag.run(executor=cluster.executor)


@pytest.mark.filterwarnings("ignore:raw-")
def test_a_caller_that_workers_import_has_the_drivers_budget_and_usage(
    cluster, server, url, module
):
    public = url.replace(f":{PASSWORD}", "")
    loaded = module(f"""
        from trueup import Budget, HTTPTransport, LLMCaller

        wire = HTTPTransport({{"default": "openai/m"}}, base_url={server.url!r})
        caller = LLMCaller(wire, store={public!r}, budget=Budget(tokens=10**6))

        def each(item):
            return caller.call(f"Say {{item}}")
    """)
    cluster.client.upload_file(loaded.__file__)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PGPASSWORD", PASSWORD)
        run = mapping(None, range(20), loaded.each).run(executor=cluster.executor)
        assert run.status == "done", run
        assert loaded.caller.usage.requests == 20
        assert loaded.caller.budget.spent_tokens == loaded.caller.usage.total_tokens
