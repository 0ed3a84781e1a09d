"""Users and admins. Like the SDK, they repeat a request until they have its answer."""

import itertools

from ganger.errors import GangerError, Reason
from ganger.v1 import job_pb2, jobs_pb2, nodes_pb2, scheduler_pb2
from ganger_common.identity import Identity, Role
from ganger_jobs.reconciler.permissions import Permissions
from ganger_jobs.reconciler.storage.records import ListedJob
from ganger_jobs.reconciler.storage.registry import ArchiveRows
from ganger_jobs.reconciler.storage.tables import JOBS
from ganger_jobs.reconciler.submissions import Submission
from ganger_nodes.core.admin import Admin
from tests.faults.clock import require
from tests.faults.host import GPUS, VCORES
from tests.faults.workload import random_manifest

USERS = [Identity("alice", Role.USER), Identity("bob", Role.USER)]
ADMIN = Identity("carol", Role.ADMIN)
_SUMMARY = JOBS.columns.index("summary")
_FAIR_REFUSALS = (Reason.NOT_FOUND, Reason.WRONG_STATE, Reason.INVALID_ARGUMENT)


class People:
    def __init__(self, world):
        self.waiting = 0
        """Requests that have no answer yet."""
        self._world = world
        self._clock = world.clock
        self._audit = world.audit
        self._numbers = itertools.count(1)
        self._accepted = []

    # Users

    def submit(self, name=None):
        number, tries = next(self._numbers), itertools.count(1)
        manifest, user = random_manifest(self._clock), self._clock.random.choice(USERS)
        spec = manifest.spec.named(name or f"{manifest.spec.generate_name}{number}")
        manifest = manifest._replace(spec=spec)
        request = jobs_pb2.SubmitJobsRequest(request_id=str(number), replace=bool(name))

        def act(core, now):
            submission = Submission(f"j{number}t{next(tries)}", manifest, user)
            for job in self._audit.jobs.values():
                if name and job.spec.name == name:
                    job.controls.add("delete")
            self._audit.offered(submission.uid, number, spec)
            jobs = core.submit(request, [submission], Permissions(ADMIN), self._stored(), now)
            return jobs_pb2.SubmitJobsResponse(jobs=jobs)

        def accepted(answer):
            require(not isinstance(answer, GangerError), "a sound job was refused", answer)
            self._accepted.append(answer.jobs[0].uid)
            self._audit.accepted(answer.jobs[0].uid)

        self._clock.log(user.user, "submits", f"j{number}", spec.generate_name, "to", spec.queue)
        self._ask(self._world.jobs, user, request, jobs_pb2.SubmitJobsResponse, act, accepted)

    def suspend(self):
        if uid := self._some_job():
            self._change_job(uid, "suspend")
            self._clock.after(self._clock.span(0.001, 20), self._change_job, uid, "resume")

    def delete(self):
        if uid := self._some_job():
            self._change_job(uid, "delete")

    def cancel(self):
        if uid := self._some_job():
            self._change_job(uid, "cancel", force=self._clock.chance(0.3))

    def replace(self):
        if uid := self._some_job():
            self.submit(self._audit.jobs[uid].spec.name)

    def resume_all(self):
        for uid, job in self._audit.jobs.items():
            if job.state == job_pb2.JOB_STATE_SUSPENDED:
                self._change_job(uid, "resume")

    def _some_job(self):
        return self._clock.random.choice(self._accepted[-4:]) if self._accepted else None

    def _stored(self):
        rows = self._world.jobs.disk[JOBS].values()
        return ArchiveRows(ListedJob(row[0], job_pb2.Job.FromString(row[_SUMMARY])) for row in rows)

    def _change_job(self, uid, action, **options):
        jobs = self._world.jobs
        ref = jobs_pb2.JobRef(uid=uid)
        request = jobs_pb2.ChangeJobRequest(request_id=str(next(self._numbers)), job=ref)

        def act(core, now):
            entry = core.registry.find(ref, self._stored())
            self._audit.jobs[uid].controls |= {action, *filter(options.get, options)}
            if action == "delete":
                return core.delete(entry)
            return getattr(core, action)(entry, ADMIN.user, now, **options)

        self._clock.log(ADMIN.user, f"{action}s", uid)
        self._ask(jobs, ADMIN, request, job_pb2.Job, act)

    # Admins

    def resize(self):
        choose = self._clock.random.choice
        resources = choose([{"gpu": choose(range(GPUS + 1))}, {"vcores": choose([1, 3, VCORES])}])
        name = self._some_node()
        resize = nodes_pb2.NodeResize(
            node=name, resources=resources, overcommit_timeout_seconds=choose([None, 0, 5])
        )
        self._change_node(name, Admin.resize, nodes_pb2.ResizeNodesRequest(resizes=[resize]))

    def drain(self):
        name, deadline = self._some_node(), self._clock.random.choice([None, 0, 5])
        request = nodes_pb2.DrainNodesRequest(nodes=[name], deadline_seconds=deadline)
        self._change_node(name, Admin.drain, request)

    def remove_node(self, name=None):
        name = name or self._some_node()
        self._change_node(name, Admin.remove, nodes_pb2.RemoveNodesRequest(nodes=[name]))

    def change_queues(self):
        shares = self._clock.random.choice([(100, 0, 0), (0, 25, 75), (25, 50, 25), (50, 50, 0)])
        text = self._world.preemption.queue_file(shares)
        config = scheduler_pb2.QueueConfig(file_name="queues.yaml", text=text)
        request = scheduler_pb2.ApplyQueueConfigRequest(
            request_id=str(next(self._numbers)), config=config
        )
        self._clock.log(ADMIN.user, "gives the queues", shares)

        def act(core, now):
            return core.apply_queue_config(ADMIN, request, now)

        self._ask(self._world.scheduler, ADMIN, request, None, act)

    def restore_nodes(self):
        for name in sorted(self._audit.altered):
            self._change_node(name, Admin.reset, nodes_pb2.ResetNodesRequest(nodes=[name]))
            self._change_node(name, Admin.undrain, nodes_pb2.UndrainNodesRequest(nodes=[name]))

    def _some_node(self):
        return self._clock.random.choice(self._world.hosts).name

    def _change_node(self, name, change, request):
        request.request_id = str(next(self._numbers))
        self._audit.altered.add(name)
        self._clock.log(ADMIN.user, f"{change.__name__}s", request)

        def act(core, now):
            return change(core.admin, request, now)

        self._ask(self._world.nodes, ADMIN, request, nodes_pb2.ChangeNodesResponse, act)

    def _ask(self, service, caller, request, kind, act, then=None):
        """`kind` is the answer's type, or None if `act` itself makes a repeat safe."""
        clock = self._clock

        def once(core, now):
            if kind is None:
                return act(core, now)
            method = kind.__name__
            return core.replies.once(caller, method, request, kind, now, lambda: act(core, now))

        def attempt():
            if service.core is None or service.frozen_until:
                clock.after(clock.span(0.1, 2), attempt)
            else:
                service.write(once, answered)

        def answered(answer):
            if answer is None or clock.chance(0.1):
                self._audit.tally["repeated requests"] += 1
                clock.after(clock.span(0.01, 2), attempt)
                return
            self.waiting -= 1
            if then is not None:
                then(answer)
            elif isinstance(answer, GangerError):
                require(answer.reason in _FAIR_REFUSALS, "a sound request was refused", answer)

        self.waiting += 1
        attempt()
