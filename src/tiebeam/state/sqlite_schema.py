"""The tables of a SQLite state, and counting what is in them."""

import sqlite3
import time

from tiebeam.state.room import POOLS, Census

# The schema's version is the number of these that have been applied. Add to the end; never change one.
_MIGRATIONS = (
    (
        "CREATE TABLE records (key TEXT PRIMARY KEY, value BLOB NOT NULL, expires REAL NOT NULL)",
        "CREATE INDEX records_by_expiry ON records (expires)",
        "CREATE TABLE messages"
        " (id INTEGER PRIMARY KEY AUTOINCREMENT, worker TEXT, body BLOB NOT NULL, sent REAL NOT NULL)",
    ),
)
# These are added without a new version, which 0.1.0 would refuse. So both releases can share a state.
_ADDITIONS = (
    """CREATE TABLE IF NOT EXISTS owners (
        key TEXT PRIMARY KEY, kind TEXT NOT NULL, owner TEXT NOT NULL, weight INTEGER NOT NULL
    ) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS holdings (
        kind TEXT, owner TEXT, records INTEGER NOT NULL, weight INTEGER NOT NULL, PRIMARY KEY (kind, owner)
    ) WITHOUT ROWID""",
    """CREATE TRIGGER IF NOT EXISTS record_removed AFTER DELETE ON records BEGIN
        DELETE FROM owners WHERE key = old.key;
    END""",
    """CREATE TRIGGER IF NOT EXISTS owner_added AFTER INSERT ON owners BEGIN
        INSERT INTO holdings VALUES (new.kind, new.owner, 1, new.weight)
        ON CONFLICT (kind, owner) DO UPDATE SET records = records + 1, weight = weight + new.weight;
    END""",
    """CREATE TRIGGER IF NOT EXISTS owner_removed AFTER DELETE ON owners BEGIN
        UPDATE holdings SET records = records - 1, weight = weight - old.weight
        WHERE kind = old.kind AND owner = old.owner;
    END""",
)


def migrate(db: sqlite3.Connection) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(_MIGRATIONS):
        raise sqlite3.DatabaseError("It was written by a newer Tiebeam. Upgrade, or set another state.")
    for number, step in enumerate(_MIGRATIONS[version:], version + 1):
        for statement in (*step, f"PRAGMA user_version = {number}"):
            db.execute(statement)
    for statement in _ADDITIONS:
        db.execute(statement)


def census(db: sqlite3.Connection) -> Census:
    """It reads only indexes and totals. Records without a row in `owners` weigh one each."""
    sql = "SELECT count(*) FROM records WHERE key >= ? AND key < ?"
    unowned = {kind: db.execute(sql, (f"{kind}:", f"{kind};")).fetchone()[0] for kind in POOLS}
    unowned[""] = db.execute("SELECT count(*) FROM records").fetchone()[0] - sum(unowned.values())
    holdings: list[tuple[str, str | None, int]] = []
    for kind, owner, records, amount in db.execute("SELECT * FROM holdings").fetchall():
        unowned[kind if kind in POOLS else ""] -= records
        holdings.append((kind, owner, amount))
    (expired,) = db.execute("SELECT count(*) FROM records WHERE expires <= ?", (time.time(),)).fetchone()
    return Census(holdings + [(kind, None, amount) for kind, amount in unowned.items()], expired)


def holding_of(db: sqlite3.Connection, key: str) -> tuple[str, int] | None:
    rows = db.execute("SELECT owner, weight FROM owners WHERE key = ?", (key,)).fetchall()
    return rows[0] if rows else None
