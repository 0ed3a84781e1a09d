"""What the scheduler keeps on disk. A `body` is the protobuf message of the row's kind."""

from ganger_common.core.interface import Stored, Table
from ganger_common.core.revocations import REVOCATIONS
from ganger_common.storage.interface import Schema
from ganger_scheduler.queues import upgrade_stored_text, without_creation_keys

COUNTERS = Table("counters", ("name", "value"))
QUEUE_FILE = Table("queue_file", ("id", "file_name", "text", "in_force"))
NODES = Table("nodes", ("name", "body", "start_time"))
_PROGRESS = ("start_time", "wait_time", "wait_record")
DEMANDS = Table(
    "demands",
    ("serial", "owner", "of_service", "started", "set_aside", "body", "verdict", *_PROGRESS),
)
SLOTS = Table("slots", ("key", "demand", "request_id", "slot_index", "done", "times_unused"))
GRANTS = Table(
    "grants", ("id", "demand", "borrowed", "loan", "claimant", "body", "decided_at_grant")
)
LEARNT = Table("learnt", ("key", "value"))
ABSENCES = Table("absences", ("owner", "away_time"))

_PAST = ("id", "start_time", "end_time")
PAST_DEMANDS = Table(
    "past_demands", (*_PAST, "serial", "queue", "user", "create_time", "body"), resident=False
)
PAST_RUNS = Table(
    "past_runs",
    (*_PAST, "demand", "queue", "user", "resources", "tasks", "lost_to"),
    resident=False,
)
PAST_NODES = Table("past_nodes", (*_PAST, "body"), resident=False)
HISTORY = (PAST_DEMANDS, PAST_RUNS, PAST_NODES)

_VERSION_1 = """
CREATE TABLE counters (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE queue_file (
    id INTEGER PRIMARY KEY CHECK (id = 1),
    file_name TEXT NOT NULL,
    text TEXT NOT NULL,
    -- The YAML form of what is in force, where that keeps something from an earlier file.
    in_force TEXT
);
CREATE TABLE nodes (name TEXT PRIMARY KEY, body BLOB NOT NULL);
CREATE TABLE demands (
    serial INTEGER PRIMARY KEY,
    owner TEXT NOT NULL,
    of_service INTEGER NOT NULL,
    started INTEGER NOT NULL,
    set_aside INTEGER NOT NULL,
    body BLOB NOT NULL,
    verdict BLOB NOT NULL
);
CREATE TABLE slots (
    key TEXT PRIMARY KEY,
    demand INTEGER NOT NULL,
    request_id TEXT NOT NULL,
    slot_index INTEGER NOT NULL,
    done INTEGER NOT NULL,
    times_unused INTEGER NOT NULL
) WITHOUT ROWID;
CREATE TABLE grants (
    id INTEGER PRIMARY KEY,
    demand INTEGER NOT NULL,
    borrowed INTEGER NOT NULL,
    loan INTEGER NOT NULL,
    claimant TEXT NOT NULL,
    body BLOB NOT NULL
);
CREATE TABLE absences (owner TEXT PRIMARY KEY, away_time REAL NOT NULL) WITHOUT ROWID;
"""

# A past row's id is the time at which it was written, in microseconds, raised where need be to keep
# it rising. So a new row goes at the end of its table, and a period is found without an index.
_VERSION_2 = """
ALTER TABLE nodes ADD COLUMN start_time REAL NOT NULL DEFAULT 0;
ALTER TABLE demands ADD COLUMN start_time REAL;
ALTER TABLE demands ADD COLUMN wait_time REAL;
CREATE TABLE past_demands (
    id INTEGER PRIMARY KEY,
    -- Null if it never had a grant.
    start_time REAL,
    end_time REAL NOT NULL,
    serial INTEGER NOT NULL,
    queue TEXT NOT NULL,
    user TEXT NOT NULL,
    create_time REAL NOT NULL,
    body BLOB NOT NULL
);
CREATE TABLE past_runs (
    id INTEGER PRIMARY KEY,
    start_time REAL NOT NULL,
    end_time REAL NOT NULL,
    demand INTEGER NOT NULL,
    queue TEXT NOT NULL,
    user TEXT NOT NULL,
    -- Of each task, as a JSON object.
    resources TEXT NOT NULL,
    tasks INTEGER NOT NULL,
    -- A StopCause, or 0 unless they were evicted or lost.
    lost_to INTEGER NOT NULL
);
CREATE TABLE past_nodes (
    id INTEGER PRIMARY KEY, start_time REAL NOT NULL, end_time REAL NOT NULL, body BLOB NOT NULL
);
-- A cluster that has had work already has no record of it.
INSERT INTO counters SELECT 'kept_from', strftime('%s', 'now') FROM counters WHERE name = 'demand';
"""

_VERSION_3 = """
UPDATE queue_file SET
    text = upgrade_stored_text(text, file_name),
    in_force = upgrade_stored_text(in_force, 'queues.yaml');
"""

_VERSION_4 = """
-- The engine's `WaitRecord`, as JSON. Null until the engine has reported one.
ALTER TABLE demands ADD COLUMN wait_record BLOB;
ALTER TABLE grants ADD COLUMN decided_at_grant INTEGER NOT NULL DEFAULT 0;
-- What placement has learnt: see engine/recovery/learnt.py.
CREATE TABLE learnt (key TEXT PRIMARY KEY, value BLOB NOT NULL);
"""

_VERSION_5 = """
CREATE TABLE revocations (subject TEXT PRIMARY KEY, revoke_time REAL NOT NULL);
"""

_VERSION_6 = """
UPDATE queue_file SET in_force = coalesce(in_force, without_creation_keys(text, file_name));
"""

SCHEMA = Schema(
    "scheduler",
    [_VERSION_1, _VERSION_2, _VERSION_3, _VERSION_4, _VERSION_5, _VERSION_6],
    [COUNTERS, QUEUE_FILE, NODES, DEMANDS, SLOTS, GRANTS, ABSENCES, LEARNT, REVOCATIONS, *HISTORY],
    functions=[upgrade_stored_text, without_creation_keys],
)


def counter(stored: Stored, name: str) -> int:
    """The last number issued under a name."""
    return next((int(value) for key, value in stored.rows(COUNTERS) if key == name), 0)
