"""What the shared store promises beyond the contract of every store."""

import asyncio
import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest

from support.calls import GOOD, VALUE, Verdict, scripted
from support.commands import python
from support.postgres import PASSWORD
from support.provider_server import ProviderServer
from support.shared_stores import Line, Machines, output, query, says
from support.waiting import eventually
from trueup import (
    Budget,
    ConfigError,
    FileStore,
    HTTPTransport,
    Limit,
    LLMCaller,
    PostgresStore,
    RecordingWarning,
    StoreError,
    aio,
    call_validated,
)


@pytest.fixture
def url(postgres):
    return postgres.database()


def test_a_call_recorded_on_one_machine_replays_on_another(url, tmp_path):
    assert scripted(["Lima"], store=url).call("Peru?") == "Lima"
    with Machines(tmp_path, url) as machines:
        replay = "print(LLMCaller(ScriptedTransport([]), store=URL, mode='replay').call('Peru?'))"
        assert output(machines.start(replay)) == "Lima"


def test_names_are_text_and_no_pattern(url):
    store = PostgresStore(url)
    names = ["a%/1", "ab/1", "a_/1", "a\\/1", "a'; DROP TABLE trueup_entries; --", "é/雪", "A%/1"]
    for name in names:
        assert store.swap(name, None, name.encode())
    for name in names:
        assert (list(store.names(name[:2])), store.get(name)) == ([name], name.encode())


def test_many_names_come_in_pages_from_the_index(url):
    store = PostgresStore(url)
    store.identity()
    rows = "SELECT 'n/' || md5(n::text), '' FROM generate_series(1, 50000) n"
    query(url, f"INSERT INTO trueup_entries {rows}; ANALYZE trueup_entries")
    tracemalloc.start()
    count = sum(1 for _ in store.names("n/"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < 1_000_000) == (50000, True)
    store.close()  # which makes the server publish its counts
    counts = "SELECT seq_tup_read, idx_scan FROM pg_stat_user_tables WHERE relname ~ 'entries'"
    eventually(lambda: query(url, counts)[0][1] >= 50)
    assert query(url, counts)[0][0] == 0


def test_programs_that_start_together_make_the_tables_once(url, tmp_path):
    code = "import psycopg; print('ready'); input(); print(PostgresStore(URL).identity())"
    with Machines(tmp_path, url) as machines:
        programs = [machines.start(code) for _ in range(4)]
        for program in programs:
            says(program, "ready")
        for program in programs:
            print(file=program.stdin, flush=True)
        assert {output(program) for program in programs} == {PostgresStore(url).identity()}


def test_each_database_has_its_own_identity(postgres, url):
    assert PostgresStore(url).identity() != PostgresStore(postgres.database()).identity()


def test_a_newer_format_is_refused(url):
    store = PostgresStore(url)
    store.swap("a", None, b"1")
    query(url, "UPDATE trueup_meta SET format = 2")
    store.close()
    with pytest.raises(StoreError, match="newer trueup"):
        store.get("a")


def test_writes_are_synchronous_even_where_the_database_says_otherwise(url):
    query(url, f"ALTER DATABASE {url.rpartition('/')[2]} SET synchronous_commit = off")
    shown = PostgresStore(url).shared_database.ask(("SHOW synchronous_commit",))
    assert shown == [[[b"on"]]]


@pytest.mark.parametrize(
    ("change", "words"),
    [((PASSWORD, "wrong-pw"), "authentication failed"), (("/test", "/none"), "does not exist")],
)
def test_what_waiting_cannot_mend_is_tried_once(postgres, url, change, words):
    before = postgres.log.count(words)
    with pytest.raises(StoreError, match=words) as failure:
        PostgresStore(url.replace(*change)).get("a")
    assert postgres.log.count(words) == before + 1
    assert "wrong-pw" not in str(failure.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:hunter2@127.0.0.1:1/db",
        "postgres://me:hunter2?#@127.0.0.1:1/db",
        "postgresql://me@127.0.0.1:1/db?password=hunter2&sslpassword=hunter2",
        "postgresql://me@127.0.0.1:1/db?pwd=hunter2",
    ],
)
def test_even_a_short_password_is_not_shown_or_pickled(url):
    store = PostgresStore(url)
    assert str(store) == "postgresql://me@127.0.0.1:1/db"
    assert "hunter2" not in f"{store!r} {vars(store.shared_database)} {pickle.dumps(store)}"


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:hun@ter2@127.0.0.1/db",
        "postgresql://me:hun/ter2@127.0.0.1/db",
        "mysql://me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
        '"postgresql://me:hunter2@127.0.0.1/db"',
        "jdbc:postgresql://127.0.0.1/db?password=hunter2",
        "postgresql//me:hunter2@127.0.0.1/db",
        "postgresql//127.0.0.1/db",
        "postgresql:me:hunter2@127.0.0.1/db",
        "psql:/me:hunter2@127.0.0.1/db",
        "me:hunter2@127.0.0.1/db",
        Path("postgresql+psycopg://me:hunter2@127.0.0.1/db"),
        Path("postgresql//me:hunter2@127.0.0.1/db"),
        b"postgresql://me:hunter2@127.0.0.1/db",
        "postgresql://127.0.0.1/db&password=hunter2",
        "postgresql://127.0.0.1/db?sslmode=require?password=hunter2",
        "postgresql://127.0.0.1/db?password=hun&ter2",
    ],
)
def test_a_url_that_cannot_work_is_neither_quoted_nor_taken_for_a_folder(address):
    for use in (lambda: scripted([], store=address), lambda: FileStore(address)):
        with pytest.raises(ConfigError) as refusal:
            use()
        assert "ter2" not in str(refusal.value)


@pytest.mark.parametrize("name", ["postgres/cache", "me@work/10:30", "/mnt/smb:user=me@work/cache"])
def test_a_folder_with_an_odd_name_is_still_a_folder(name):
    assert str(scripted([], store=name).store).endswith(name)


def test_the_password_is_a_known_credential(url):
    caller = scripted(["fine", PASSWORD], store=url)
    caller.call(f"Is {PASSWORD} good?")
    with pytest.warns(RecordingWarning, match="credential"):
        caller.call("Say it")
    [(data,)] = query(url, "SELECT data FROM trueup_entries")
    assert PASSWORD.encode() not in data


@pytest.mark.parametrize("source", ["PGPASSWORD", "TRUEUP_STORE", ".pgpass", "nowhere"])
def test_a_copy_takes_the_password_from_its_own_machine(url, tmp_path, source):
    store = PostgresStore(url)
    env = {"PGPASSWORD": {source: PASSWORD}, "TRUEUP_STORE": {source: url}}.get(source)
    if source == ".pgpass":
        (tmp_path / source).write_text(f"*:*:*:*:{PASSWORD}\n")
        (tmp_path / source).chmod(0o600)
    code = f"import pickle; print(pickle.loads({pickle.dumps(store)}).identity())"
    ended = python("-c", code, cwd=tmp_path, env=env)
    if source == "nowhere":
        assert "StoreError" in ended.stderr
        assert "PGPASSWORD" in ended.stderr
    else:
        assert (ended.stdout.strip(), ended.stderr) == (store.identity(), "")


def test_all_the_threads_and_copies_of_a_process_use_two_connections(url):
    pickled = pickle.dumps(PostgresStore(url))
    with ThreadPoolExecutor(32) as pool:
        assert all(pool.map(lambda n: pickle.loads(pickled).swap(str(n), None, b""), range(200)))
    ours = "datname = current_database() AND application_name = 'trueup'"
    assert query(url, f"SELECT count(*) FROM pg_stat_activity WHERE {ours}")[0][0] <= 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_its_parents_connection_alone(url):
    store = PostgresStore(url)
    backend = ("SELECT pg_backend_pid()::text",)
    before = store.shared_database.ask(backend)
    child = multiprocessing.get_context("fork").Process(target=store.swap, args=("a", None, b"1"))
    child.start()
    child.join()
    assert (store.get("a"), store.shared_database.ask(backend)) == (b"1", before)


def test_a_call_takes_few_round_trips(postgres, url):
    with Line(postgres, url) as line:

        def trips(caller, prompt):
            before = line.trips
            caller.call(prompt)
            return line.trips - before

        plain = scripted(lambda _: "a", store=line.url)
        controls = {"limit": Limit(rpm=1e9, concurrency=9), "budget": Budget(tokens=10**6)}
        controlled = scripted(lambda _: "a", store=line.url, **controls)
        controlled.call("Connect")
        assert min(trips(plain, f"New {n}") for n in range(5)) == 3
        assert min(trips(plain, f"New {n}") for n in range(5)) == 1
        assert min(trips(controlled, f"Other {n}") for n in range(5)) == 11


@pytest.mark.parametrize("table", ["trueup_entries", "trueup_ledgers"])
def test_the_loop_goes_on_while_the_database_keeps_a_call_waiting(url, table):
    caller = scripted([GOOD, GOOD], store=url, limit=Limit(rpm=1e6), budget=Budget(tokens=10**6))
    call_validated(caller, "Make the tables", Verdict)

    async def main():
        with psycopg.connect(url) as blocker:
            blocker.execute(f"LOCK {table}")
            call = asyncio.create_task(aio.call_validated(caller, "Score", Verdict))
            while not query(url, "SELECT 1 FROM pg_locks WHERE NOT granted"):
                assert not call.done()
                await asyncio.sleep(0.01)
        return await call

    assert asyncio.run(main()) == VALUE


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_the_loop_goes_on_while_the_database_keeps_a_batch_waiting(url, is_cancelled):
    async def main(caller):
        with psycopg.connect(url) as blocker:
            blocker.execute("SET idle_in_transaction_session_timeout = '20s'; LOCK trueup_entries")
            many = asyncio.create_task(aio.call_many(caller, ["a", "b"], int, batch=True))
            while not query(url, "SELECT 1 FROM pg_locks WHERE NOT granted"):
                assert not many.done()
                await asyncio.sleep(0.01)
            if is_cancelled:
                many.cancel()
                await asyncio.wait([many])
                many = aio.call_many(caller, ["a", "b"], int, batch=True)
        return [result.value for result in await many]

    with ProviderServer(["7"]) as server:
        transport = HTTPTransport({"default": "openai/m"}, base_url=server.url, api_key="dummy")
        caller = LLMCaller(transport, store=url, budget=Budget(tokens=10**6))
        caller.store.identity()
        assert asyncio.run(main(caller)) == [7, 7]
        assert [len(batch.items) for batch in server.batches.submitted] == [2]


def test_replay_from_a_folder_does_not_load_psycopg(tmp_path):
    scripted(["Lima"], tmp_path).call("Peru?")
    code = """
import sys, trueup, trueup.testing
controls = {"limit": trueup.Limit(rpm=1), "budget": trueup.Budget(tokens=1)}
caller = trueup.LLMCaller(trueup.testing.ScriptedTransport([]), ".", mode="replay", **controls)
print(caller.call("Peru?"), [n for n in sys.modules if "psycopg" in n or "postgres" in n])
"""
    assert python("-c", code, cwd=tmp_path).stdout == "Lima []\n"
