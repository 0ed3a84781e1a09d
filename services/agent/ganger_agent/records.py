"""What an agent remembers of each task, and how it judges a task's end."""

import math
from dataclasses import dataclass

from ganger.v1 import grant_pb2, task_pb2
from ganger.v1.agent_pb2 import Assignment
from ganger_agent.runtime import Ended
from ganger_common.core import Row, Table
from ganger_common.store import Schema

TASKS = Table("tasks", ("id", "assignment", "status", "boot_id", "stop", "stop_time", "kill_time"))
SCHEMA = Schema(
    "agent",
    migrations=[
        """
        CREATE TABLE tasks (
            id TEXT PRIMARY KEY, assignment BLOB NOT NULL, status BLOB NOT NULL,
            boot_id TEXT NOT NULL, stop BLOB, stop_time REAL NOT NULL, kill_time REAL NOT NULL
        ) WITHOUT ROWID
        """
    ],
    tables=[TASKS],
)


@dataclass(eq=False, slots=True)
class Record:
    assignment: Assignment
    """Emptied at the task's end, for it may hold secrets."""
    status: task_pb2.TaskStatus
    boot_id: str
    stop: grant_pb2.Stop | None = None
    stop_time: float = math.inf
    kill_time: float = math.inf
    wanted: bool = True
    """Not stored: after a restart the next snapshot tells again."""

    @classmethod
    def of(cls, row: Row) -> "Record":
        _, assignment, status, boot_id, stop, stop_time, kill_time = row
        return cls(
            Assignment.FromString(assignment),
            task_pb2.TaskStatus.FromString(status),
            boot_id,
            None if stop is None else grant_pb2.Stop.FromString(stop),
            stop_time,
            kill_time,
        )

    def row(self) -> Row:
        return (
            self.id,
            self.assignment.SerializeToString(),
            self.status.SerializeToString(),
            self.boot_id,
            None if self.stop is None else self.stop.SerializeToString(),
            self.stop_time,
            self.kill_time,
        )

    @property
    def id(self) -> str:
        return self.status.task_id

    @property
    def ended(self) -> bool:
        return self.status.state == task_pb2.TASK_STATE_ENDED

    def end(self, ended: Ended, now: float) -> None:
        """An exit before the stop was recorded stands; one after it is an eviction."""
        status = self.status
        status.state = task_pb2.TASK_STATE_ENDED
        status.outcome = ended.outcome
        status.message = ended.message
        status.out_of_memory = ended.out_of_memory
        status.killed = ended.killed
        status.end_time = now if ended.end_time is None else ended.end_time
        if ended.start_time is not None:
            status.start_time = ended.start_time
        if ended.exit_code is not None:
            status.exit_code = ended.exit_code
        if self.stop is not None and (ended.signalled or status.end_time >= self.stop_time):
            status.outcome = task_pb2.TASK_OUTCOME_STOPPED
            status.stop.CopyFrom(self.stop)
            status.message = self.stop.message
        elif ended.signalled or ended.outcome == task_pb2.TASK_OUTCOME_LOST:
            # With no stop on record, the runtime itself stopped it, for the node's sake.
            if ended.signalled:
                status.outcome = task_pb2.TASK_OUTCOME_STOPPED
            status.stop.cause = grant_pb2.STOP_CAUSE_NODE_LOST
            status.stop.message = ended.message
        self.assignment = Assignment()
