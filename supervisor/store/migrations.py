"""The database's schema, as the changes that made it. `PRAGMA user_version` counts those that are done."""

import sqlite3

from hotbed.errors import HotbedError
from hotbed.failpoints import failpoint

# To change the schema, append a script. Never edit one: homes have already run it.
MIGRATIONS = (
    # 1. Release 0.1 made these tables before it set a version, so they may exist.
    """
    CREATE TABLE IF NOT EXISTS sessions (
        session_id TEXT PRIMARY KEY COLLATE NOCASE,  -- it names a folder, and macOS ignores case
        workspace TEXT, created_at TEXT, updated_at TEXT, model TEXT, permission_mode TEXT, forked_from TEXT,
        title TEXT, turns INT, live_offset INT, live_seq INT, end_offset INT, end_seq INT, harness TEXT
    ) WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS recent_sessions ON sessions (updated_at, session_id);
    CREATE INDEX IF NOT EXISTS workspace_sessions ON sessions (workspace, updated_at, session_id);
    CREATE TABLE IF NOT EXISTS turns (
        number INTEGER PRIMARY KEY, session_id TEXT, input_id TEXT, created_at TEXT, state TEXT, aside INT,
        idempotency_key TEXT, request BLOB, log_offset INT, log_seq INT, terminal BLOB, ttft TEXT,
        UNIQUE (session_id, input_id)
    );
    CREATE INDEX IF NOT EXISTS session_turns ON turns (session_id, number);
    CREATE INDEX IF NOT EXISTS keyed_turns ON turns (session_id, idempotency_key)
        WHERE idempotency_key NOT NULL;
    CREATE INDEX IF NOT EXISTS open_turns ON turns (number) WHERE state != 'done';
    CREATE TABLE IF NOT EXISTS trust (workspace TEXT PRIMARY KEY, digest TEXT) WITHOUT ROWID;
    """,
    # 2. A session's widest mode, and where its log of side questions ends.
    """
    ALTER TABLE sessions ADD max_permission_mode TEXT;
    CREATE TABLE IF NOT EXISTS asides (session_id TEXT PRIMARY KEY, end_offset INT) WITHOUT ROWID;
    """,
    # 3. Forks that may name their source's spilled output. The next catch-up gives them their own.
    """
    ALTER TABLE sessions ADD shares_spill INT NOT NULL DEFAULT 0;
    UPDATE sessions SET shares_spill = 1 WHERE forked_from NOT NULL;
    """,
    # 4. Projects: trust that worktrees share, and remembered answers to permission requests.
    """
    ALTER TABLE trust ADD project_folder TEXT;
    CREATE TABLE IF NOT EXISTS rules (
        rule_id TEXT PRIMARY KEY, scope TEXT, owner TEXT, kind TEXT, value TEXT, exact INT, allow INT,
        created_at TEXT, UNIQUE (scope, owner, kind, value, exact)
    );
    """,
    # 5. Whether a session has the `ask_user` tool, and how its last turn ended if nobody has seen that.
    """
    ALTER TABLE sessions ADD asks_user INT NOT NULL DEFAULT 0;
    ALTER TABLE sessions ADD unseen TEXT;
    CREATE INDEX unseen_sessions ON sessions (updated_at) WHERE unseen NOT NULL;
    """,
    # 6. The secrets that a session began with.
    """
    ALTER TABLE sessions ADD exposure TEXT;
    """,
    # 7. Events that follow their turn's terminal one.
    """
    CREATE TABLE IF NOT EXISTS post_turn_events (
        session_id TEXT, at_us INT, input_id TEXT, sequence INT, event_type TEXT, json BLOB,
        PRIMARY KEY (session_id, at_us)
    ) WITHOUT ROWID;
    """,
    # 8. Tokens, each by its hash.
    """
    CREATE TABLE IF NOT EXISTS tokens (name TEXT PRIMARY KEY, digest TEXT UNIQUE, info BLOB);
    """,
    # 9. A session's own agent, its caller's tools and its metadata.
    """
    ALTER TABLE sessions ADD agent_json TEXT;
    ALTER TABLE sessions ADD caller_tools_json TEXT;
    ALTER TABLE sessions ADD metadata_json TEXT;
    """,
    # 10. Plan mode.
    """
    ALTER TABLE sessions ADD planning INT;
    """,
    # 11. What each request has cost, and the sums of that. A turn from before this has only its tokens.
    """
    CREATE TABLE IF NOT EXISTS charges (
        session_id TEXT, input_id TEXT, id TEXT, day TEXT, model TEXT, agent TEXT, requests INT,
        input_tokens INT, output_tokens INT, cache_read INT, cache_write INT, known_cost_usd REAL, unknown INT,
        PRIMARY KEY (session_id, input_id, id)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS daily_usage (
        session_id TEXT, day TEXT, model TEXT, agent TEXT, requests INT,
        input_tokens INT, output_tokens INT, cache_read INT, cache_write INT, known_cost_usd REAL, unknown INT,
        PRIMARY KEY (session_id, day, model, agent)
    ) WITHOUT ROWID;
    CREATE TRIGGER IF NOT EXISTS sum_charge AFTER INSERT ON charges BEGIN
        INSERT INTO daily_usage VALUES (
            new.session_id, new.day, new.model, new.agent, new.requests, new.input_tokens, new.output_tokens,
            new.cache_read, new.cache_write, new.known_cost_usd, new.unknown
        ) ON CONFLICT (session_id, day, model, agent) DO UPDATE SET
            requests = requests + new.requests, unknown = unknown + new.unknown,
            input_tokens = input_tokens + new.input_tokens, output_tokens = output_tokens + new.output_tokens,
            cache_read = cache_read + new.cache_read, cache_write = cache_write + new.cache_write,
            known_cost_usd = known_cost_usd + new.known_cost_usd;
    END;
    CREATE VIEW IF NOT EXISTS older_charges AS
        SELECT session_id, input_id, '', day, 'unknown', '', max(1, ifnull(json_extract(ending, '$.steps'), 0)),
            json_extract(ending, '$.usage.input_tokens'), ifnull(json_extract(ending, '$.usage.output_tokens'), 0),
            ifnull(json_extract(ending, '$.usage.cache_read'), 0),
            ifnull(json_extract(ending, '$.usage.cache_write'), 0), 0.0, 1
        FROM (
            SELECT turns.session_id, input_id, substr(turns.created_at, 1, 10) AS day, CASE
                WHEN json_valid(CAST(terminal AS TEXT)) THEN json_extract(CAST(terminal AS TEXT), '$[3]')
            END AS ending
            FROM turns JOIN sessions ON sessions.session_id = turns.session_id
            WHERE forked_from IS NULL OR turns.created_at >= sessions.created_at
        )
        WHERE json_extract(ending, '$.usage.input_tokens') > 0 AND json_type(ending, '$.usage.cost_usd') IS NULL;
    INSERT OR IGNORE INTO charges SELECT * FROM older_charges;
    """,
    # 12. Schedules, and what webhooks are owed.
    """
    CREATE TABLE IF NOT EXISTS schedules (
        name TEXT PRIMARY KEY, token TEXT, progress BLOB, from_backup INT NOT NULL DEFAULT 0, definition BLOB
    );
    CREATE TABLE IF NOT EXISTS webhooks (name TEXT PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS webhook_notices (
        number INTEGER PRIMARY KEY AUTOINCREMENT, session_id TEXT, input_id TEXT, aside INT, event BLOB,
        workspace TEXT, title TEXT, metadata_json TEXT
    );
    CREATE TABLE IF NOT EXISTS webhook_deliveries (
        number INTEGER PRIMARY KEY, webhook TEXT, message_id TEXT, type TEXT, created_at REAL, retry_at REAL,
        attempts INT, error TEXT, body BLOB, UNIQUE (webhook, message_id)
    );
    CREATE INDEX IF NOT EXISTS due_deliveries ON webhook_deliveries (webhook, retry_at);
    CREATE TRIGGER IF NOT EXISTS turn_ended AFTER UPDATE OF state ON turns
    WHEN new.state = 'done' AND old.state != 'done' AND new.terminal NOT NULL AND EXISTS (SELECT 1 FROM webhooks)
    BEGIN
        INSERT INTO webhook_notices (session_id, input_id, aside, event, workspace, title, metadata_json)
        SELECT session_id, new.input_id, new.aside, new.terminal, workspace, title, metadata_json
        FROM sessions WHERE session_id = new.session_id;
    END;
    """,
)
VERSION = len(MIGRATIONS)


def readable_version(connection: sqlite3.Connection, path: str) -> int:
    """Raises HotbedError if a newer build wrote the database."""
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > VERSION:
        raise HotbedError(
            "newer_format", f"{path} has format {version} and this build reads {VERSION}. Upgrade Hotbed."
        )
    return version


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Each script commits together with its number, so a crash or a full disk leaves a whole version."""
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        with connection:
            connection.executescript(f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {number};")
            failpoint("store.migration", number)
