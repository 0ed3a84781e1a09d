"""Notices a database that a cluster once had, before a service makes it anew and empty."""

import sqlite3
from contextlib import closing, suppress

from ganger.errors import GangerError, Reason
from ganger_common.config.cluster_dir import ClusterDir
from ganger_common.identity import SERVICE_OWNER_PREFIX
from ganger_common.settings import SERVICES


def require_database(cluster: ClusterDir, name: str) -> None:
    """The others would refuse a new database, and what it had accepted would be lost with it."""
    if (own := cluster.database(name)).exists() and own.stat().st_size:
        return
    for path in (cluster.database(other) for other in SERVICES if other != name):
        # One that is missing or unreadable is for its own service to report.
        with (
            suppress(sqlite3.DatabaseError),
            closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database,
        ):
            sql = "SELECT 1 FROM peers WHERE name IN (?, ?)"
            if database.execute(sql, (name, f"{SERVICE_OWNER_PREFIX}{name}/{name}")).fetchall():
                raise GangerError(
                    Reason.WRONG_DATABASE,
                    f"{own} is missing or empty, but this cluster has had one: put it back, "
                    "or use `ganger restore`",
                )
