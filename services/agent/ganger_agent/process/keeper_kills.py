"""Tells a task that keeps killing its own keeper from one that was unlucky.

The loss of a keeper costs a job nothing, so such a task would otherwise start again for ever.
"""

import os
import signal
from collections import OrderedDict

from ganger.v1.agent_pb2 import Assignment
from ganger_agent.keeper.wire import Message

TIMES_IN_A_ROW = 3
_MOST_REPLICAS = 1024


class KeeperKills:
    def __init__(self) -> None:
        self._counts: OrderedDict[tuple[str, str, str], int] = OrderedDict()

    def judge(self, assignment: Assignment, result: Message, *, keeper_hit: bool) -> Message:
        """A task's result, made a failure if it is to blame for a signal to its keeper."""
        task = assignment.task
        replica = task.user, assignment.grant.demand_id, task.name
        count = self._counts.pop(replica, 0) + 1
        # Under root's agent, other users cannot signal a keeper.
        if not keeper_hit or not (task.admin or os.geteuid() != 0):
            return result
        self._counts[replica] = count
        if len(self._counts) > _MOST_REPLICAS:
            self._counts.popitem(last=False)
        if count < TIMES_IN_A_ROW:
            return result
        message = f"its keeper process was killed {count} times in a row, most likely by the task"
        failure = {"outcome": "EXITED", "exit_code": 128 + signal.SIGKILL, "message": message}
        return result | failure | {"signalled": False}
