"""The tables of a PostgreSQL state, and counting what is in them."""

from tiebeam.state.postgres_connections import Connection, one
from tiebeam.state.room import RECORD_SIZE, Census

NOW = "date_part('epoch', now())"
_MOST_COUNTED = 128 * 1024 * 1024
"""Bytes of a table that a census reads. Of a larger one it reads a sample, so that it never times out."""

# The schema's version is the number of these that have been applied. Add to the end; never change one.
_MIGRATIONS = (
    """
    CREATE SCHEMA IF NOT EXISTS tiebeam;
    CREATE TABLE tiebeam.versions (version integer PRIMARY KEY);
    CREATE TABLE tiebeam.records
        (key text COLLATE "C" PRIMARY KEY, value bytea NOT NULL, expires float8 NOT NULL, uses bigint);
    CREATE INDEX ON tiebeam.records (expires);
    CREATE TABLE tiebeam.messages (
        id bigserial, writer xid8 NOT NULL DEFAULT pg_current_xact_id(),
        worker text, body bytea NOT NULL, sent float8 NOT NULL
    );
    CREATE INDEX ON tiebeam.messages (writer);
    """,
)


def migrate(db: Connection) -> None:
    is_there = "SELECT 1 FROM pg_tables WHERE schemaname = 'tiebeam' AND tablename = 'versions'"
    version = one(db, is_there) and one(db, "SELECT max(version) FROM tiebeam.versions")
    if (version := version or 0) > len(_MIGRATIONS):
        raise RuntimeError("It was written by a newer Tiebeam. Upgrade, or set another state.")
    for number, migration in enumerate(_MIGRATIONS[version:], version + 1):
        db.execute(f"{migration}; INSERT INTO tiebeam.versions VALUES ({number})")
    # This column is added without a new version, which 0.1.0 would refuse. So both releases can share a state.
    has_owner = (
        "SELECT 1 FROM pg_attribute WHERE attrelid = 'tiebeam.records'::regclass AND attname = 'owner'"
    )
    if not one(db, has_owner):
        # While this waits, as for a backup, the queries of running workers wait behind it.
        db.execute("SET LOCAL lock_timeout = '500ms'; ALTER TABLE tiebeam.records ADD COLUMN owner text")


def census(db: Connection) -> Census:
    part = min(1.0, _MOST_COUNTED / max(one(db, "SELECT pg_relation_size('tiebeam.records')"), 1))
    sql = f"""
        SELECT split_part(key, ':', 1), owner, sum(1 + length(value) / {RECORD_SIZE})
        FROM tiebeam.records TABLESAMPLE SYSTEM (%s) WHERE expires > {NOW} GROUP BY 1, 2
    """
    return Census(
        [(kind, owner, round(found / part)) for kind, owner, found in db.execute(sql, [100 * part])]
    )
