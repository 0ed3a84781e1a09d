"""Owners' streams: the tasks that they want."""

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_NAME
from ganger.v1 import task_pb2
from ganger.v1.nodes_pb2 import TaskStates, TasksWanted
from ganger_common.core.interface import Link, Outbox
from ganger_common.core.peers import Peers
from ganger_common.core.revocations import KnownRevocations
from ganger_common.core.timers import Timers
from ganger_common.identity import SERVICE_OWNER_PREFIX, Identity, Role
from ganger_nodes.core.checks import check_task, check_text
from ganger_nodes.core.relay import Relay

ABSENT_CLIENT_SECONDS = 86400
"""How long the results of a client that stays away are kept. Its grants lapse long before."""


class Owners:
    """Handles the streams on which owners send their tasks and hear of their states."""

    def __init__(
        self, out: Outbox, peers: Peers, relay: Relay, revocations: KnownRevocations, now: float
    ) -> None:
        self._out = out
        self._peers = peers
        self._relay = relay
        self._revocations = revocations
        self._absences: Timers[str] = Timers()
        for owner in relay.owners():
            self._went_away(owner, now)

    def received(self, link: Link, update: TasksWanted, now: float) -> None:
        caller, snapshot = link.caller, update.frame.snapshot
        assert caller is not None
        owner = caller.owner_name(update.owner) if snapshot else self._peers.name(link)
        check_text("the owner", update.owner)
        if snapshot:
            self._peers.admit(link, owner, update.frame, pin=caller.role is Role.SERVICE)
            self._absences.set(owner, None)
            # First, so that what is left out makes room under the limits for what is new.
            for task_id in self._answer_snapshot(link, owner, update):
                self._relay.remove(owner, task_id, now)
        if caller.role is Role.SERVICE:
            self._revocations.received(caller.user, update)
        for task in update.tasks:
            try:
                self._admit(owner, caller, task)
            except GangerError as error:
                self._refuse(link, task, error.message, now)
            else:
                self._relay.want(owner, task, now)
        for task_id in update.removed_tasks:
            self._relay.remove(owner, task_id, now)

    def _admit(self, owner: str, caller: Identity, task: task_pb2.Task) -> None:
        if (run := self._relay.get(task.id)) is not None:
            if run.owner != owner:
                raise GangerError(Reason.ALREADY_EXISTS, f"the task id {task.id} is another's")
            return
        check_task(task, caller)
        if caller.role is not Role.SERVICE:
            task.user, task.admin = caller.user, caller.role is Role.ADMIN
            self._relay.quota.require_room(owner, task.ByteSize())

    def _refuse(self, link: Link, task: task_pb2.Task, cause: str, now: float) -> None:
        """Nothing is stored, so a repeat is refused again. The stream has others' work to carry."""
        self._out.changes(link, TaskStates).tasks.add(
            task_id=task.id[:MAX_NAME],
            state=task_pb2.TASK_STATE_ENDED,
            outcome=task_pb2.TASK_OUTCOME_START_FAILED,
            end_time=now,
            message=cause,
        )

    def closed(self, link: Link, now: float) -> None:
        if (owner := self._peers.drop(link)) is not None:
            self._went_away(owner, now)

    def advance(self, now: float) -> float | None:
        for owner in self._absences.due(now):
            for run in self._relay.owned_by(owner):
                self._relay.remove(owner, run.task.id, now)
        return self._absences.next()

    def _answer_snapshot(self, link: Link, owner: str, update: TasksWanted) -> list[str]:
        """Send the states of the tasks that the snapshot lists; return those that it leaves out."""
        listed = {task.id for task in update.tasks}
        runs = self._relay.owned_by(owner)
        states = [run.status for run in runs if run.task.id in listed]
        snapshot = TaskStates(frame=self._peers.snapshot_frame(owner), tasks=states)
        if owner.startswith(SERVICE_OWNER_PREFIX):
            self._revocations.share(link, snapshot)
        self._out.send(link, snapshot)
        return [run.task.id for run in runs if run.task.id not in listed]

    def _went_away(self, owner: str, now: float) -> None:
        if self._relay.count(owner) and not owner.startswith(SERVICE_OWNER_PREFIX):
            self._absences.set(owner, now + ABSENT_CLIENT_SECONDS)
