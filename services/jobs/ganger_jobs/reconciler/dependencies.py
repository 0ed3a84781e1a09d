"""Holds jobs until their parents have ended.

A parent's end is written into its dependents in the commit that files it, so nothing that later
becomes of the parent or its name can change them.
"""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from ganger.errors import GangerError, Reason, invalid
from ganger.jobs.dependencies import FLAGS, NEVER_SATISFIED, VERBS, awaited, parent_name
from ganger.jobs.status import cancelled, succeeded
from ganger.v1 import job_pb2
from ganger.v1.demand_pb2 import Explanation
from ganger.v1.dependency_pb2 import (
    DEPENDENCY_KIND_ANY_END,
    DEPENDENCY_KIND_FAILURE,
    DEPENDENCY_KIND_SUCCESS,
    Dependency,
    DependencyKind,
)
from ganger.v1.jobs_pb2 import JobRef
from ganger_jobs.model.arrays import split_member_name
from ganger_jobs.model.dependencies import Parent
from ganger_jobs.reconciler.lifecycle import reconcile
from ganger_jobs.reconciler.model.conditions import Condition, holds
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.storage.registry import ArchiveRows, Registry

MAX_DEPENDENCIES = 20_000
"""In one submission, whose answer lists them all."""
_NAMED = 5


class Dependencies:
    """The index from each unsettled parent to the jobs that wait for it."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._dependents: dict[str, dict[str, Job]] = {}
        for job in registry.jobs.values():
            self._index(job)
        self._unreadable = [uid for uid in self._dependents if not self._is_live(uid)]

    def resolve(self, jobs: Sequence[Job], found: ArchiveRows) -> dict[str, job_pb2.Job]:
        """Fill in the dependencies of jobs that are about to be accepted, or refuse them all.

        Returns their parents by uid, for `hold`.
        """
        children = [job for job in jobs if job.spec.parents]
        if not children:
            return {}
        if sum(len(job.spec.parents) for job in children) > MAX_DEPENDENCIES:
            message = f"more than the limit of {MAX_DEPENDENCIES:,} dependencies at once"
            raise GangerError(Reason.TOO_LARGE, message)
        batch = {(job.view.namespace, job.view.name): job.view for job in jobs}
        parents: dict[str, job_pb2.Job] = {}
        for job in children:
            kinds: dict[str, set[int]] = {}
            for named in job.spec.parents:
                parent = self._find(job, named, batch, found)
                parents[parent.uid] = parent
                kinds.setdefault(parent.uid, set()).add(named.kind)
            del job.view.dependencies[:]
            job.view.dependencies.extend(_dependency(job, parents[u], k) for u, k in kinds.items())
            job.view.held = True
        _refuse_cycles(children)
        return parents

    def hold(self, jobs: Sequence[Job], parents: dict[str, job_pb2.Job], now: float) -> None:
        """Call once all the jobs of a submission are in the registry."""
        for job in jobs if parents else ():
            if job.view.held:
                job.events.add(now, "Held", f"it waits for {awaited(job.view, _NAMED)}")
                self._index(job)
        for parent in parents.values():
            if not self._is_live(parent.uid):
                self.ended(parent, now)

    def ended(self, parent: job_pb2.Job, now: float) -> None:
        """Call when a job is over and its processes have gone. It only touches the dependents."""
        for dependency in parent.dependencies:
            if siblings := self._dependents.get(dependency.uid):
                siblings.pop(parent.uid, None)
                if not siblings:
                    del self._dependents[dependency.uid]
        if parent.uid in self._dependents:
            for job in self._dependents.pop(parent.uid).values():
                if not job.over:
                    _decide(job, parent, now)
                    self._registry.touch(job)

    def write_off_unreadable(self, now: float) -> None:
        """A parent whose rows could not be read at the start has failed."""
        while self._unreadable:
            self.ended(job_pb2.Job(uid=self._unreadable.pop()), now)

    def explain(self, job: Job) -> Explanation | None:
        if not job.view.held or job.over or job.suspended:
            return None
        unmet = [each for each in job.view.dependencies if not each.met][:_NAMED]
        entries = filter(None, (self._registry.entry(each.uid, ArchiveRows()) for each in unmet))
        parents = [entry.job for entry in entries]
        stopping = [each.name for each in parents if each.HasField("completion_time")]
        notes = f"; {stopping[0]} is over, and its processes have yet to go" if stopping else ""
        return Explanation(
            reason="DEPENDENCY",
            message=f"it waits for {awaited(job.view, _NAMED)}{notes}",
            remedy=f"wait, and see `ganger why {parent_name(unmet[0])}`",
            outlook="it joins its queue once that has happened",
        )

    def _index(self, job: Job) -> None:
        for dependency in job.view.dependencies:
            if not dependency.met and not job.over:
                self._dependents.setdefault(dependency.uid, {})[job.uid] = job

    def _is_live(self, uid: str) -> bool:
        return self._registry.is_live(JobRef(uid=uid))

    def _find(
        self, job: Job, named: Parent, batch: dict[tuple[str, str], job_pb2.Job], found: ArchiveRows
    ) -> job_pb2.Job:
        """A job of the same submission comes before the one whose name it takes."""
        if not named.uid:
            key = named.namespace or job.view.namespace, named.name
            if key in batch:
                return batch[key]
            # With --replace, the name would otherwise stand for the old array's member.
            place = split_member_name(named.name)
            array = batch.get((key[0], place[0])) if place else None
            if array is not None and array.HasField("array"):
                remedy = f"submit the array {array.name} first, or wait for all of it"
                raise invalid(f"job {job.view.name} cannot wait for {named.name} yet: {remedy}")
            if holder := self._registry.holder(*key, found):
                return holder.job
        ref = JobRef(name=named.name, namespace=named.namespace, uid=named.uid)
        try:
            return self._registry.find(ref, found, deleted=True).job
        except GangerError as error:
            flag = FLAGS[DependencyKind.ValueType(named.kind)]
            raise GangerError(
                error.reason, f"job {job.view.name}: --{flag}: {error.message}"
            ) from None


def never_to_run(jobs: Sequence[job_pb2.Job]) -> Iterator[str]:
    """A warning for each job that has ended as it was accepted."""
    for job in filter(_never_started, jobs):
        yield f"job {job.name} will not run: {job.conditions[-1].message}"


def _dependency(job: Job, parent: job_pb2.Job, kinds: set[int]) -> Dependency:
    kind, *others = kinds - {DEPENDENCY_KIND_ANY_END} or kinds
    if others:
        raise invalid(
            f"job {job.view.name} cannot wait for {parent.name} both to succeed and to fail"
        )
    return Dependency(
        kind=DependencyKind.ValueType(kind),
        name=parent.name,
        namespace=parent.namespace,
        uid=parent.uid,
    )


def _refuse_cycles(jobs: Sequence[Job]) -> None:
    """Only the jobs of one submission can form a cycle, since a parent has to exist."""
    graph = {job.uid: [each.uid for each in job.view.dependencies] for job in jobs}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        names = {job.uid: job.view.name for job in jobs}
        cycle = [names[uid] for uid in reversed(error.args[1])]
        if len(cycle) > 2 * _NAMED:
            cycle[_NAMED:-1] = ["..."]
        raise invalid(f"the dependencies form a cycle: {' waits for '.join(cycle)}") from None


def _decide(job: Job, parent: job_pb2.Job, now: float) -> None:
    dependency = next(each for each in job.view.dependencies if each.uid == parent.uid)
    excluded = DEPENDENCY_KIND_FAILURE if succeeded(parent) else DEPENDENCY_KIND_SUCCESS
    name = parent_name(dependency)
    if dependency.kind == excluded:
        why = f"it waited for {name} to {VERBS[dependency.kind]}, and {name} {_fate(parent)}"
        reconcile.fail(job, NEVER_SATISFIED, why, now)
        return
    dependency.met = True
    if all(each.met for each in job.view.dependencies):
        job.events.add(now, "Released", f"{name} {_fate(parent)}")
        job.view.held, job.demand_changed = False, True
        if not job.suspended:
            job.view.start_time = now


def _never_started(job: job_pb2.Job) -> bool:
    return job.held and any(each.reason.endswith(NEVER_SATISFIED) for each in job.conditions)


def _fate(parent: job_pb2.Job) -> str:
    if succeeded(parent):
        return "has succeeded"
    if cancelled(parent):
        return "was cancelled"
    if _never_started(parent):
        return "never started, for a dependency of its own"
    if parent.state == job_pb2.JOB_STATE_DELETED and not holds(parent, Condition.FAILED):
        return "was deleted or replaced before it ended"
    return "has failed"
