"""Restarts, crashes and lost answers."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest

from support.calls import scripted, sent
from support.postgres import PASSWORD, Postgres
from support.shared_stores import LEASE, Line, Machines, output, query, says
from support.waiting import eventually
from trueup import Budget, Limit, PostgresStore, RecordingWarning, Reply, StoreError, Usage
from trueup.store.receipts import Claim, Receipts


@pytest.fixture(scope="module")
def own_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def server(own_server):
    yield own_server
    if own_server.process.poll() is not None:
        own_server.start()


@pytest.fixture
def url(server):
    return server.database()


@pytest.fixture
def line(server, url):
    with Line(server, url) as line:
        yield line


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("TRUEUP_STORE_PATIENCE", "0.3")


@pytest.mark.parametrize(
    ("old", "new", "since"),
    [(None, b"1", b"2"), (None, b"1", None), (b"0", b"1", b"0"), (b"0", None, b"0")],
)
def test_a_swap_that_won_unheard_has_won_whatever_was_written_since(url, line, old, new, since):
    other = PostgresStore(url)
    other.swap("a", None, old)
    line.cut_at(b"SELECT trueup_swap", meanwhile=lambda: other.swap("a", new, since))
    assert PostgresStore(line.url).swap("a", old, new)
    assert (line.cuts, other.get("a")) == (1, since)


@pytest.mark.parametrize("delivered", [True, False])
def test_a_swap_has_lost_to_another_that_wrote_equal_bytes(url, line, delivered):
    def rival():
        return PostgresStore(url).swap("a", None, b"same")

    assert not delivered or rival()
    line.cut_at(b"SELECT trueup_swap", delivered=delivered, meanwhile=rival)
    assert not PostgresStore(line.url).swap("a", None, b"same")
    assert line.cuts == 1


def test_a_claim_that_won_unheard_has_its_owner(url, line):
    line.cut_at(b"SELECT trueup_swap")
    claim = Receipts(PostgresStore(line.url)).claim("job", {})
    assert isinstance(claim, Claim)
    line.cut_at(b"SELECT trueup_swap")
    claim.done(7)
    history = Receipts(PostgresStore(url)).get("job").history
    assert (line.cuts, [entry["state"] for entry in history]) == (2, ["claimed", "done"])


@pytest.mark.parametrize("delivered", [True, False])
def test_a_budget_counts_once_when_a_commit_is_lost(url, line, delivered):
    def answer(_):
        line.cut_at(b"COMMIT", delivered=delivered)
        return Reply("a", usage=Usage(60, 40))

    PostgresStore(url).identity()
    caller = scripted(answer, store=line.url, budget=Budget(tokens=10**6, name="team"))
    line.cut_at(b"COMMIT", delivered=delivered)
    caller.call("Hi")
    watcher = scripted([], store=url, budget=Budget(tokens=1, name="team")).budget
    assert (line.cuts, watcher.spent_tokens) == (2, 100)
    assert query(url, "SELECT member FROM trueup_shares WHERE busy") == []


def test_what_a_budget_was_charged_outlasts_a_crash_right_after():
    with Postgres(wal_writer_delay="10s") as server:
        url, budget = server.database(), Budget(tokens=10**6, name="team")
        reply = Reply("a", usage=Usage(60, 40))
        caller = scripted(lambda _: reply, store=url, mode="off", budget=budget)
        for _ in range(3):
            caller.call("Hi")
        server.kill()
        server.start()
        assert scripted([], store=url, budget=Budget(1, name="team")).budget.spent_tokens == 300


def test_no_write_is_lost_or_doubled_through_a_restart_and_a_crash(server, url):
    store, enough = PostgresStore(url), threading.Event()

    def count():
        return int(store.get("n") or 0)

    def count_up():
        wins = 0
        while not enough.is_set():
            wins += store.swap("n", old := store.get("n"), b"%d" % (int(old or 0) + 1))
        return wins

    with ThreadPoolExecutor(3) as pool:
        counters = [pool.submit(count_up) for _ in range(3)]
        try:
            for end in (server.stop, server.kill, None):
                eventually(lambda goal=count() + 20: count() > goal)  # noqa: B008
                if end:
                    end()
                    server.start()
        finally:
            enough.set()
    assert sum(counter.result() for counter in counters) == count()


def test_a_paid_answer_waits_for_the_server_and_is_recorded(server, url):
    restart = threading.Timer(0.5, server.start)

    def answer(_):
        server.kill()
        restart.start()
        return Reply("Lima", usage=Usage(60, 40))

    budget = Budget(tokens=10**6)
    assert scripted(answer, store=url, budget=budget, limit=Limit(concurrency=1)).call("Peru?")
    restart.join()
    assert scripted([], store=url, mode="replay").call("Peru?") == "Lima"
    assert budget.spent_tokens == 100


def test_after_a_long_outage_what_was_paid_for_or_done_is_still_written(server, url, impatient):
    caller = scripted(lambda _: server.stop() or "Lima", store=url)
    claim = Receipts(caller.store).claim("job", {})
    with pytest.warns(RecordingWarning, match="once the server is back"):
        assert caller.call("Peru?") == "Lima"
    with pytest.raises(StoreError, match="Cannot reach postgresql://trueup@") as failure, claim:
        claim.done(7)
    assert PASSWORD not in str(failure.value)
    with pytest.raises(StoreError, match="Cannot reach"):
        caller.call("Chile?")
    server.start()
    eventually(
        lambda: len(query(url, "SELECT name FROM trueup_entries WHERE data ~~ '%Lima%'")) == 1
    )
    eventually(lambda: Receipts(caller.store).get("job").outcome == 7)
    assert (caller.call("Peru?"), len(sent(caller))) == ("Lima", 1)


def test_a_server_that_says_nothing_is_an_outage_too(url, impatient, monkeypatch):
    monkeypatch.setattr("trueup.store.postgres.database.SILENCE", 0.5)
    store = PostgresStore(url)
    [[[pid]]] = store.shared_database.ask(("SELECT pg_backend_pid()::text",))
    backend = psutil.Process(int(pid))
    backend.suspend()
    try:
        assert store.swap("a", None, b"1")
        assert store.swap("a", b"1", None)
    finally:
        backend.resume()  # it now makes the first swap, late
    eventually(lambda: not backend.is_running())
    assert store.get("a") is None


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_an_owner_that_could_not_beat_while_the_server_was_away_is_alive(
    server, url, tmp_path, end
):
    code = """
        claim = trueup.store.receipts.Receipts(PostgresStore(URL)).claim("job", {})
        print("claimed")
        input()
    """
    receipts = Receipts(PostgresStore(url))
    with Machines(tmp_path, url) as machines:
        says(owner := machines.start(code), "claimed")
        getattr(server, end)()
        owner.send_signal(signal.SIGSTOP)  # so that it is not the first to come back
        time.sleep(LEASE)
        server.start()
        assert receipts.get("job").is_running
        owner.kill()
        eventually(lambda: not receipts.get("job").is_running)


def test_ctrl_c_ends_the_wait_for_a_server(server, url, tmp_path):
    code = """
        def answer(request):
            print("sent")
            input()
            return "Lima"

        controls = {"limit": Limit(concurrency=1), "budget": Budget(tokens=10**6)}
        try:
            LLMCaller(ScriptedTransport(answer), store=URL, **controls).call("Peru?")
        except KeyboardInterrupt:
            print("interrupted")
    """
    with Machines(tmp_path, url) as machines:
        says(program := machines.start(code), "sent")
        server.stop()
        print(file=program.stdin, flush=True)
        assert program.stderr.readline().startswith("Waiting up to 60 s for postgresql://trueup@")
        program.send_signal(signal.SIGINT)
        assert output(program) == "interrupted"


@contextmanager
def frozen(server):
    postmaster = psutil.Process(server.process.pid)
    postmaster.suspend()
    processes = [postmaster, *postmaster.children()]
    try:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield
    finally:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


def test_a_program_can_exit_while_its_server_is_frozen(server, url, tmp_path):
    code = """
        from trueup.store.postgres import database, presence

        database.SILENCE, database.SILENCE_AT_EXIT = 3600, 0.5
        database.IDLE = presence.LEASE = 3600  # so that its one connection is at hand

        def answer(request):
            print("sent")
            input()
            return "Lima"

        def leave(event):
            if event.kind == "reply":
                time.sleep(0.3)  # the budget is being settled in the background
                print("leaving")
                sys.exit()

        budget = Budget(tokens=10**6)
        LLMCaller(ScriptedTransport(answer), store=URL, budget=budget, on_event=leave).call("Peru?")
    """
    with Machines(tmp_path, url) as machines:
        says(program := machines.start(code), "sent")
        with frozen(server):
            print(file=program.stdin, flush=True)
            assert output(program) == "leaving"


def test_an_answer_is_recorded_though_the_wait_for_the_server_was_interrupted(
    server, url, monkeypatch
):
    def interrupt(*_):
        monkeypatch.undo()
        raise KeyboardInterrupt

    def answer(_):
        server.stop()
        monkeypatch.setattr("trueup.store.postgres.database.random.uniform", interrupt)
        return "Lima"

    with pytest.raises(KeyboardInterrupt):
        scripted(answer, store=url).call("Peru?")
    server.start()
    eventually(lambda: query(url, "SELECT name FROM trueup_entries"))
    assert scripted([], store=url, mode="replay").call("Peru?") == "Lima"
