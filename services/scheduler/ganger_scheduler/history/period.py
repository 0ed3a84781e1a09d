"""A stretch of the past, as SQL sees it: the stored rows, and what is not over yet."""

import json
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from ganger_common.core.interface import Row
from ganger_scheduler.core.snapshot import Snapshot
from ganger_scheduler.core.storage.history_writer import (
    IDS_PER_SECOND,
    TOGETHER_SECONDS,
    resources_text,
)

# Every query takes `Period.parameters` first: ?1 and ?2 are its times, and ?3 and ?4 its ids.
# ?5 has the rows of what is not over, as JSON, so that one query counts both kinds alike.
STORED = "id BETWEEN ?3 AND ?4 AND end_time > ?1"
RUNS = f"""
WITH whole_runs AS (
    SELECT queue, user, resources, tasks, start_time, end_time, lost_to
    FROM past_runs WHERE {STORED}
    UNION ALL
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
        json_extract(value, '$[3]'), json_extract(value, '$[4]'), ?2, 0
    FROM json_each(?5)
), runs AS (
    SELECT *, max(start_time, ?1) AS since, min(end_time, ?2) AS until
    FROM whole_runs WHERE start_time < ?2
)"""
DEMANDS = f"""
WITH all_demands AS (
    SELECT queue, user, create_time, start_time, end_time FROM past_demands WHERE {STORED}
    UNION ALL
    SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'),
        json_extract(value, '$[3]'), ?2
    FROM json_each(?5)
), demands AS (SELECT * FROM all_demands WHERE create_time < ?2)"""


@dataclass(frozen=True)
class Period:
    """The parameters with which the history's queries select one stretch of time."""

    start: float
    end: float
    """No later than the snapshot."""
    snapshot: Snapshot

    @property
    def parameters(self) -> list[float]:
        # Tasks that joined a row later may have moved its end past its id.
        first_id = (self.start - TOGETHER_SECONDS - 1) * IDS_PER_SECOND
        return [self.start, self.end, first_id, self.snapshot.last_past_id]

    def open_runs(self) -> Counter[tuple[str, str, str, str, float]]:
        """How many tasks run with each demand, queue, user, resources and start."""
        return Counter(
            (g.demand_id, g.queue, g.user, resources_text(g.resources), g.create_time)
            for g in self.snapshot.grants
        )

    def open_runs_json(self) -> str:
        runs = self.open_runs().items()
        return _json_rows((*alike, tasks, start) for (_, *alike, start), tasks in runs)

    def open_demands_json(self) -> str:
        return _json_rows(
            (each.verdict.queue, each.body.user, each.body.create_time, each.start_time)
            for each in self.snapshot.accepted()
        )


def _json_rows(rows: Iterable[Row]) -> str:
    # Row by row, since one call for all would keep the event loop from the interpreter.
    return f"[{','.join(map(json.dumps, rows))}]"
