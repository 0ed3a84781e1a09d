"""The nodes service's database."""

from ganger_common.core.interface import Table
from ganger_common.core.revocations import REVOCATIONS
from ganger_common.storage.interface import Schema

NODES = Table("nodes", ("name", "overrides", "report", "agent", "agent_database", "epoch", "lost"))
TASKS = Table("tasks", ("id", "owner", "wanted", "task", "assigned_grant", "status"))
GRANT_ENDS = Table("grant_ends", ("grant_id", "slot_done"))
TOKENS = Table(
    "tokens",
    ("id", "user", "role", "groups", "scope", "issue_time", "expire_time", "issuer", "request"),
)

_VERSION_1 = """
CREATE TABLE nodes (
    name TEXT PRIMARY KEY,
    overrides TEXT NOT NULL,  -- Overrides, as JSON
    report BLOB,              -- NodeReport; null until an agent registers the node
    agent TEXT NOT NULL,
    agent_database TEXT NOT NULL,
    epoch INTEGER NOT NULL,
    lost INTEGER NOT NULL
);
CREATE TABLE tasks (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    wanted INTEGER NOT NULL,
    task BLOB NOT NULL,       -- Task
    assigned_grant BLOB,      -- Grant; null until the task is handed to an agent
    status BLOB NOT NULL      -- TaskStatus
);
CREATE TABLE grant_ends (grant_id INTEGER PRIMARY KEY, slot_done INTEGER NOT NULL);
"""

_VERSION_2 = """
CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    user TEXT NOT NULL,
    role TEXT NOT NULL,
    groups TEXT NOT NULL,     -- As JSON
    scope TEXT NOT NULL,
    issue_time REAL NOT NULL,
    expire_time INTEGER NOT NULL,
    issuer TEXT NOT NULL,
    request TEXT NOT NULL
);
CREATE TABLE revocations (subject TEXT PRIMARY KEY, revoke_time REAL NOT NULL);
"""

SCHEMA = Schema("nodes", [_VERSION_1, _VERSION_2], [NODES, TASKS, GRANT_ENDS, TOKENS, REVOCATIONS])
