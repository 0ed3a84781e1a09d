"""Drives the nodes core by hand, playing its scheduler, its owner and its agents."""

from collections import defaultdict

from ganger.v1 import grant_pb2, task_pb2
from ganger.v1.agent_pb2 import AgentUpdate, Gpu, NodeReport
from ganger.v1.nodes_pb2 import TasksWanted
from ganger.v1.scheduler_pb2 import GrantUpdate
from ganger.v1.stream_pb2 import Frame
from ganger_common.core.interface import Link, Stored
from ganger_common.identity import Identity, Role
from ganger_common.settings import NodesSettings
from ganger_nodes.core.core import AGENT, OWNER, SCHEDULER, NodesCore

JOBS = Identity("jobs", Role.SERVICE)
LOST_AFTER = 60
GIVEN_UP_AFTER = 64
"""With the time that a host may need to freeze its tasks."""


def snapshot(database):
    return Frame(snapshot=True, database_id=database)


def ended(task_id, outcome=task_pb2.TASK_OUTCOME_EXITED, **fields):
    state = task_pb2.TASK_STATE_ENDED
    return task_pb2.TaskStatus(task_id=task_id, node="n", state=state, outcome=outcome, **fields)


def running(task_id):
    return task_pb2.TaskStatus(task_id=task_id, node="n", state=task_pb2.TASK_STATE_RUNNING)


class Rig:
    def __init__(self):
        self.now = 1000.0
        self.disk = defaultdict(dict)
        self.grants = {}
        self.tasks = {}
        self.last_grant = 0
        self.restart()
        self.connect_scheduler()
        self.connect_owner()
        self.connect_agent()

    def restart(self):
        tables = {table: [rows[key] for key in sorted(rows)] for table, rows in self.disk.items()}
        settings = NodesSettings("127.0.0.1:1", lost_after_seconds=LOST_AFTER)
        self.core = NodesCore(settings, Stored("nodes-db", tables), self.now)
        self.sent = defaultdict(list)

    def settle(self, seconds=0):
        self.now += seconds
        self.core.advance(self.now)
        decisions = self.core.out.take()
        for table, rows in decisions.writes.items():
            for key, row in rows.items():
                self.disk[table].pop(key, None)
                if row is not None:
                    self.disk[table][key] = row
        for link, message in decisions.messages:
            self.sent[link].append(message)

    def send(self, link, update):
        self.core.received(link, update, self.now)
        self.settle()

    def heard(self, link, field):
        """All the items of one field that a link has been sent."""
        return [item for update in self.sent[link] for item in getattr(update, field)]

    def connect_scheduler(self, database="scheduler-db"):
        self.scheduler = Link(SCHEDULER)
        self.core.dialled(self.scheduler, self.now)
        grants, last = self.grants.values(), self.last_grant
        update = GrantUpdate(frame=snapshot(database), grants=grants, last_grant_id=last)
        self.send(self.scheduler, update)

    def connect_owner(self):
        self.owner = Link(OWNER, JOBS)
        update = TasksWanted(frame=snapshot("jobs-db"), owner="jobs", tasks=self.tasks.values())
        self.send(self.owner, update)

    def connect_agent(
        self, tasks=(), database="agent-db", name="n", real_gpus=False, scope="", **fields
    ):
        link = Link(AGENT, Identity(name, Role.AGENT, scope=scope or "n"))
        gpus = [Gpu(index=index, uuid=f"GPU-{index}" if real_gpus else "") for index in range(4)]
        report = NodeReport(name=name, resources={"vcores": 8, "gpu": 4}, gpus=gpus, **fields)
        self.send(
            link, AgentUpdate(frame=snapshot(database), agent=name, nodes=[report], tasks=tasks)
        )
        self.agent = link

    def disconnect_agent(self):
        self.core.closed(self.agent, self.now)
        self.settle()

    def capacity(self):
        return self.heard(self.scheduler, "nodes")[-1]

    def make_grant(self, grant_id, owner="ganger:jobs/jobs", **fields):
        epoch = self.capacity().epoch
        self.last_grant = max(self.last_grant, grant_id)
        self.grants[grant_id] = grant_pb2.Grant(
            id=grant_id,
            owner=owner,
            node="n",
            node_epoch=epoch,
            state="GRANT_STATE_ACTIVE",
            **fields,
        )
        return self.grants[grant_id]

    def grant(self, grant_id, **fields):
        self.send(self.scheduler, GrantUpdate(grants=[self.make_grant(grant_id, **fields)]))

    def revoke(self, grant_id, kill_time=None):
        grant = self.grants[grant_id]
        grant.state = grant_pb2.GRANT_STATE_REVOKED
        grant.stop.CopyFrom(grant_pb2.Stop(cause="STOP_CAUSE_PREEMPTED", kill_time=kill_time))
        self.send(self.scheduler, GrantUpdate(grants=[grant]))

    def want(self, task_id, grant_id, **fields):
        self.tasks[task_id] = task_pb2.Task(id=task_id, grant_id=grant_id, **fields)
        self.send(self.owner, TasksWanted(tasks=[self.tasks[task_id]]))

    def report(self, *statuses):
        self.send(self.agent, AgentUpdate(tasks=statuses))

    def assigned(self):
        return [assignment.task.id for assignment in self.heard(self.agent, "assignments")]

    def ends(self):
        return {end.grant_id: end.slot_done for end in self.heard(self.scheduler, "ended_grants")}

    def status(self, task_id):
        return [status for status in self.heard(self.owner, "tasks") if status.task_id == task_id][
            -1
        ]
