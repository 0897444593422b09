"""The tables, which the first connection makes."""

from __future__ import annotations

from trueup.errors import StoreError
from trueup.store.postgres.connection import Connection

FORMAT = 1

_SESSION = """
SELECT set_config('default_transaction_isolation', 'read committed', false),
       set_config('idle_in_transaction_session_timeout', '10s', false),
       set_config('client_min_messages', 'error', false),
       CASE current_setting('synchronous_commit')
           WHEN 'off' THEN set_config('synchronous_commit', 'on', false) END
"""
_EXISTS = "SELECT FROM pg_tables WHERE tablename = 'trueup_meta' AND schemaname = current_schema()"
_ONE_AT_A_TIME = "SELECT pg_advisory_xact_lock(hashtext('trueup'))::text"

_TABLES = (
    "CREATE TABLE trueup_meta (format integer NOT NULL, identity text NOT NULL)",
    f"INSERT INTO trueup_meta VALUES ({FORMAT}, gen_random_uuid())",
    'CREATE TABLE trueup_entries (name text COLLATE "C" PRIMARY KEY, data bytea NOT NULL)',
    # Each writer's last swap and its result, for the writer that never heard it.
    """CREATE TABLE trueup_writers (
        id text PRIMARY KEY, turn bigint NOT NULL, won boolean, seen timestamptz DEFAULT now())""",
    """CREATE FUNCTION trueup_swap(writer text, this bigint, entry text, was bytea, fresh bytea)
    RETURNS boolean LANGUAGE plpgsql AS $$
    DECLARE result boolean;
    BEGIN
        INSERT INTO trueup_writers AS w (id, turn) VALUES (writer, this)
            ON CONFLICT (id) DO UPDATE SET turn = this, seen = now() WHERE w.turn < this;
        IF NOT FOUND THEN
            RETURN (SELECT won FROM trueup_writers WHERE id = writer);
        END IF;
        IF was IS NULL AND fresh IS NULL THEN
            PERFORM WHERE NOT EXISTS (SELECT FROM trueup_entries WHERE name = entry);
        ELSIF was IS NULL THEN
            INSERT INTO trueup_entries VALUES (entry, fresh) ON CONFLICT DO NOTHING;
        ELSIF fresh IS NULL THEN
            DELETE FROM trueup_entries WHERE name = entry AND data = was;
        ELSE
            UPDATE trueup_entries SET data = fresh WHERE name = entry AND data = was;
        END IF;
        result := FOUND;
        UPDATE trueup_writers SET won = result WHERE id = writer;
        RETURN result;
    END $$""",
    """CREATE TABLE trueup_processes (
        id text PRIMARY KEY, machine text, pid text, started text,
        expires timestamptz NOT NULL, lease interval NOT NULL)""",
    # When the server came back, and the last heartbeat before that. A crash empties an unlogged
    # table, and a restart changes the key.
    """CREATE UNLOGGED TABLE trueup_starts (
        start timestamptz PRIMARY KEY, back timestamptz NOT NULL, last_beat timestamptz)""",
    # Nobody could beat while the server was away, so those alive before get a new lease.
    """CREATE VIEW trueup_living AS
        SELECT p.* FROM trueup_processes p
        LEFT JOIN trueup_starts s ON s.start = pg_postmaster_start_time()
        WHERE p.expires > clock_timestamp() OR s.start IS NULL
           OR (p.expires > s.last_beat AND s.back + p.lease > clock_timestamp())""",
    "CREATE TABLE trueup_ledgers (name text PRIMARY KEY, common text NOT NULL)",
    """CREATE TABLE trueup_shares (
        ledger text, member text, process text NOT NULL, busy boolean NOT NULL,
        share text NOT NULL, PRIMARY KEY (ledger, member))""",
    "CREATE INDEX ON trueup_shares (ledger) WHERE busy",
)

NOTE_THE_START = """
INSERT INTO trueup_starts
SELECT pg_postmaster_start_time(), clock_timestamp(),
       (SELECT max(expires - lease) FROM trueup_processes)
WHERE NOT EXISTS (SELECT FROM trueup_starts WHERE start = pg_postmaster_start_time())
ON CONFLICT DO NOTHING
"""
FACTS = """
SELECT split_part(current_setting('server_version'), ' ', 1),
       (SELECT sum(numbackends)::text FROM pg_stat_database), current_setting('max_connections')
"""
# What only a process that has been silent for a month could ask for again. A dead process's
# share of a budget stays, since it counts as spent.
TIDY = (
    ("DELETE FROM trueup_writers WHERE seen < now() - interval '30 days'",),
    ("DELETE FROM trueup_processes WHERE expires < now() - interval '30 days'",),
    (
        """DELETE FROM trueup_shares
        WHERE NOT busy AND NOT EXISTS (SELECT FROM trueup_processes WHERE id = process)""",
    ),
)


def prepare(connection: Connection, address: str) -> str:
    """Set a new connection up, and return the database's identity."""
    if not connection.ask((_SESSION,), (_EXISTS,))[1]:
        if not connection.ask(("BEGIN",), (_ONE_AT_A_TIME,), (_EXISTS,))[2]:
            connection.ask(*((statement,) for statement in _TABLES))
        connection.ask(("COMMIT",))
    [[[version, identity]]] = connection.ask(("SELECT format::text, identity FROM trueup_meta",))
    if int(version) > FORMAT:
        raise StoreError(f"{address} was set up by a newer trueup. Upgrade trueup.")
    return str(identity.decode())
