"""Holds what the services store against what truly happened on the hosts."""

from collections import Counter
from dataclasses import dataclass, field

from ganger.v1 import grant_pb2, job_pb2, task_pb2
from ganger_agent import records as agent_tables
from ganger_jobs.model.spec import JobSpec, RestartPolicy
from ganger_jobs.reconciler.model.states import FINISHED
from ganger_jobs.reconciler.storage import tables as jobs_tables
from ganger_nodes.core import tables as nodes_tables
from ganger_scheduler.core.storage import tables as scheduler_tables
from tests.faults.clock import require
from tests.faults.host import VCORES
from tests.faults.workload import collective_of, job_of, replica_of

EXITED, STOPPED = task_pb2.TASK_OUTCOME_EXITED, task_pb2.TASK_OUTCOME_STOPPED
LOST = task_pb2.TASK_OUTCOME_LOST
_EVICTIONS = (grant_pb2.STOP_CAUSE_PREEMPTED, grant_pb2.STOP_CAUSE_NODE_SHRUNK)


@dataclass
class JobTruth:
    request: int
    spec: JobSpec
    collective: frozenset
    state: int | None = None
    """As last stored; None if it never was."""
    runs: list = field(default_factory=list)
    controls: set = field(default_factory=set)
    shaken: bool = False
    """One of its tasks has ended, or one of its grants was taken."""

    @property
    def over(self):
        return self.state in (None, job_pb2.JOB_STATE_DELETED, *FINISHED)

    def restarts_on_success(self, run):
        return self.spec.group(run.grant.request_id).restart_policy is RestartPolicy.ALWAYS

    def faults(self):
        """The ends that are its own doing."""
        ended = [run for run in self.runs if run.exit_code is not None and not run.signalled]
        own = [run for run in ended if not run.collateral]
        return [run for run in own if run.exit_code or self.restarts_on_success(run)]


class Audit:
    def __init__(self, clock, preemption, lost_after_seconds):
        self.tally = Counter()
        self.jobs = {}
        self.given_up = set()
        """Tasks that the nodes service has stored as lost."""
        self.altered = set()
        """Nodes that an admin has resized, drained or removed."""
        self.left = set()
        """Nodes whose agents were shut down."""
        self.head_is_out = False
        """The seed's only trouble is outages of the head."""
        self._clock = clock
        self._preemption = preemption
        self._lost_after_seconds = lost_after_seconds
        self._launched = set()
        self._runs = {}
        self._wrecked = set()
        self._stop_times = {}
        self._successes = set()
        self._gone_times = {}
        self._epochs = {}
        self._grants = {}
        self._last_grant_id = 0
        self._requests = {}
        self._checks = {
            agent_tables.TASKS: self._agent_stored_task,
            jobs_tables.JOBS: self._stored_job,
            jobs_tables.REPLICAS: self._stored_replica,
            jobs_tables.HISTORIES: self._stored_history,
            nodes_tables.NODES: self._stored_node,
            nodes_tables.TASKS: self._stored_task,
            scheduler_tables.GRANTS: self._stored_grant,
        }
        self._uids = {}

    # What people were told

    def offered(self, uid, request, spec):
        self.jobs[uid] = JobTruth(request, spec, collective_of(spec))

    def accepted(self, uid):
        job = self.jobs[uid]
        require(
            job.state is not None or "delete" in job.controls, "an accepted job is not on disk", uid
        )

    # What happens on the hosts

    def launching(self, host, assignment):
        task_id = assignment.task.id
        require(task_id not in self._launched, "an attempt started twice", task_id)
        require(assignment.grant.node == host.name, "a task started on another's grant", task_id)
        self._launched.add(task_id)

    def spawning(self, run):
        self.tally["tasks"] += 1
        neighbours = run.host.live.values()
        _check_room([run.grant, *(each.grant for each in neighbours)], "live tasks")
        if run.id not in self.given_up:
            stale = [each.id for each in neighbours if each.id in self.given_up]
            require(not stale, "a node took work beside stale tasks", run.id, stale)
            held = run.grant.id in self._grants
            require(held or self._node_went(run), "a task started without a grant", run.id)
        job, replica = self.jobs[job_of(run.grant)], replica_of(run.grant)
        alone = replica not in job.collective or len(job.collective) == 1
        for other in job.runs:
            if replica_of(other.grant) != replica:
                continue
            if other.id in self._successes and alone and not job.restarts_on_success(run):
                require(run.id in self.given_up, "a recorded success ran again", other.id, run.id)
        self._check_one_writer(run)
        job.runs.append(run)
        self._runs[run.id] = run

    def thawed(self, run):
        self.tally["thaws"] += 1
        require(run.id not in self.given_up, "a task that was given up ran again", run.id)
        self._check_one_writer(run)

    def _check_one_writer(self, run):
        """No other attempt of its replica can write, nor a task of a job that its own replaced."""
        job = self.jobs[job_of(run.grant)]
        rivals = [each for each in job.runs if replica_of(each.grant) == replica_of(run.grant)]
        namesakes = (other for other in self.jobs.values() if other is not job and job.spec.name)
        rivals += [
            each for other in namesakes if other.spec.name == job.spec.name for each in other.runs
        ]
        for rival in rivals:
            require(rival is run or not rival.can_write, "two writers", rival.id, run.id)

    def wreck(self, task_id):
        """The host lost this task, or its result."""
        self._wrecked.add(task_id)

    def _node_went(self, run):
        return self._gone_times.get(run.host.name, 0) >= run.grant.create_time

    # What reaches the disks

    def committed(self, process, writes):
        for table, check in self._checks.items():
            if rows := writes.get(table):
                # Deletions first, as in the store.
                for key, row in sorted(rows.items(), key=lambda item: item[1] is not None):
                    check(process, key, row and dict(zip(table.columns, row, strict=True)))

    def _stored_grant(self, _, grant_id, row):
        if row is None:
            if (grant := self._grants.pop(grant_id, None)) is not None:
                self.jobs[job_of(grant)].shaken = True
            for run in self._runs.values():
                if run.alive and run.grant.id == grant_id:
                    require(run.id in self.given_up, "a live task's room was freed", run.id)
            return
        grant = grant_pb2.Grant.FromString(row["body"])
        revoked = grant.state == grant_pb2.GRANT_STATE_REVOKED
        self.jobs[job_of(grant)].shaken |= revoked and grant.stop.cause in _EVICTIONS
        if grant_id not in self._grants:
            require(grant_id > self._last_grant_id, "a grant's id was used again", grant_id)
            self._last_grant_id = grant_id
            self._grants[grant_id] = grant
            neighbours = [each for each in self._grants.values() if each.node == grant.node]
            _check_room(neighbours, "grants")

    def _stored_node(self, nodes, name, row):
        if row is None:
            self._gone_times[name] = self._clock.now
            self._epochs.pop(name, None)
            return
        earlier, self._epochs[name] = self._epochs.get(name), row["epoch"]
        if earlier not in (None, row["epoch"]):
            self._gone_times[name] = self._clock.now
            self.tally["lost nodes"] += 1
            last_word = max(nodes.start_time, nodes.heard_by_turn.get(name, 0))
            overdue = nodes.turn_time - last_word >= self._lost_after_seconds
            require(overdue or name in self.altered, "a node was given up too soon", name)

    def _stored_task(self, _, task_id, row):
        if row is None:
            return
        status = task_pb2.TaskStatus.FromString(row["status"])
        if status.state != task_pb2.TASK_STATE_ENDED:
            return
        self._check_end(status)
        self.jobs[task_id.split("-")[1]].shaken = True
        if status.outcome == LOST:
            self.given_up.add(task_id)
            run = self._runs.get(task_id)
            if run is not None and run.alive:
                require(not run.can_write, "a task was given up while it could write", task_id)
                require(not self.head_is_out, "an outage of the head cost a task", task_id)
        elif status.outcome == EXITED and status.exit_code == 0:
            self._successes.add(task_id)

    def _agent_stored_task(self, agent, task_id, row):
        if row is None or row["stop"] is None or task_id in self._stop_times:
            return
        self._stop_times[task_id] = row["stop_time"]
        stop, run = grant_pb2.Stop.FromString(row["stop"]), self._runs.get(task_id)
        if run is not None and run.alive and task_id not in self.given_up:
            self.tally[f"stops: {grant_pb2.StopCause.Name(stop.cause)}"] += 1
            require(self._justified(run, stop), "a task was stopped for nothing", task_id, stop)
            job = self.jobs[job_of(run.grant)]
            # An agent that leaves does not thaw a task whose lease has run out.
            leaving = stop.cause == grant_pb2.STOP_CAUSE_NODE_LOST
            frozen = leaving and run.expire_time <= row["stop_time"]
            cut_short = self.altered or "force" in job.controls or frozen
            had = row["kill_time"] - row["stop_time"] + 0.001
            require(
                cut_short or had >= max(group.grace_seconds or 0 for group in job.spec.groups),
                "a grace was cut short",
                task_id,
            )

    def _justified(self, run, stop):
        job, host = self.jobs[job_of(run.grant)], run.host
        for_a_peer = job.shaken and len(job.spec.replicas) > 1
        match stop.cause:
            case grant_pb2.STOP_CAUSE_OWNER:
                return for_a_peer or bool(job.controls or job.spec.time_limit_seconds)
            case grant_pb2.STOP_CAUSE_PREEMPTED:
                return self._preemption.enabled
            case grant_pb2.STOP_CAUSE_NODE_SHRUNK:
                return host.name in self.altered or (for_a_peer and bool(self.altered))
            case grant_pb2.STOP_CAUSE_NODE_LOST:
                return host.name in self.left
            case grant_pb2.STOP_CAUSE_GANG_BROKEN:
                return for_a_peer
        return False

    def _stored_replica(self, _, key, row):
        if row is not None:
            self._check_attempts(job_pb2.Replica.FromString(row["attempts"]).attempts[-1:])

    def _stored_history(self, _, number, row):
        for replica in job_pb2.Job.FromString(row["replicas"]).replicas if row else ():
            self._check_attempts(replica.attempts)
            ended = all(a.status.state == task_pb2.TASK_STATE_ENDED for a in replica.attempts)
            require(ended, "a settled job has an attempt with no end", replica)

    def _check_attempts(self, attempts):
        for attempt in attempts:
            if attempt.status.state == task_pb2.TASK_STATE_ENDED:
                self._check_end(attempt.status)

    def _check_end(self, status):
        run = self._runs.get(status.task_id)
        if run is None:
            require(status.outcome != EXITED, "a task that never ran has a result", status)
        elif status.outcome == LOST:
            lost = run.id in self._wrecked or self._node_went(run)
            require(lost, "a task was given up for nothing", status)
        else:
            require(not run.alive, "a live task was reported as ended", status)
            if status.outcome == EXITED:
                require(not run.signalled, "an eviction was taken for a result", status)
            if status.outcome == EXITED or status.HasField("exit_code"):
                true = status.exit_code == run.exit_code
                require(true, "an exit code is not the true one", run.exit_code, status)
            if status.outcome != EXITED and not run.signalled and run.id not in self._wrecked:
                late = run.end_time >= self._stop_times.get(run.id, float("inf"))
                require(late, "an exit before the stop did not stand", status)

    def _stored_job(self, _, number, row):
        if row is None:
            if (uid := self._uids.get(number)) is not None:
                require("delete" in self.jobs[uid].controls, "a job vanished", uid)
                self.jobs[uid].state = job_pb2.JOB_STATE_DELETED
            return
        view = job_pb2.Job.FromString(row["summary"])
        uid, job = view.uid, self.jobs[view.uid]
        require(self._uids.setdefault(number, uid) == uid, "a job took another's place", uid)
        first = self._requests.setdefault(job.request, uid)
        require(first == uid, "one request made two jobs", first, uid)
        require(
            job.state is None or not job.over or view.state == job.state, "a result changed", uid
        )
        if job.state != view.state:
            self._clock.log("jobs", "stores", uid, job_pb2.JobState.Name(view.state))
        job.state = view.state
        faults = len(job.faults())
        require(0 <= view.retries <= faults, "a retry was spent on no failure", view)
        if view.state == job_pb2.JOB_STATE_FAILED:
            overdue = "time limit" in view.conditions[-1].message or "cancel" in job.controls
            require(
                overdue or faults > view.retries, "a job failed through no fault of its own", view
            )
        if view.state == job_pb2.JOB_STATE_SUCCEEDED:
            earned = any(run.id in self._successes for run in job.runs)
            require(earned, "a job succeeded though no task did", view)


def _check_room(grants, holders):
    """These grants are all on one node."""
    shares = Counter()
    for grant in grants:
        for device in grant.gpus:
            shares[device] += min(grant.resources["gpu"], 1)
    ports = [port for grant in grants for port in grant.ports]
    ids = [grant.id for grant in grants]
    require(max(shares.values(), default=0) <= 1, f"two {holders} hold one device", ids)
    require(len(set(ports)) == len(ports), f"two {holders} hold one port", ids)
    vcores = sum(grant.resources.get("vcores", 0) for grant in grants)
    require(vcores <= VCORES, f"the {holders} of a node overfill it", ids)
