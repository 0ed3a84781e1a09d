"""The order in which to change many jobs, one call at a time."""

from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter

from ganger.jobs.status import lasting_name
from ganger.v1.job_pb2 import JOB_STATE_PENDING, Job


def order_to_rerun(jobs: Sequence[Job]) -> list[Job]:
    """Parents first, since a child would otherwise be judged by its parent's last run."""
    return _sorted(jobs, _dependencies(jobs))


def order_to_stop(jobs: Sequence[Job]) -> list[Job]:
    """Waiting jobs and children first, since the others' end would start them."""
    pairs = ((child, parent) for parent, child in _dependencies(jobs) if jobs[child].held)
    return sorted(_sorted(jobs, pairs), key=_has_begun)


def _has_begun(job: Job) -> bool:
    return not job.held and job.state != JOB_STATE_PENDING


def _dependencies(jobs: Sequence[Job]) -> Iterator[tuple[int, int]]:
    """Positions of a parent and its child. Names count, as they do at a rerun."""
    named: dict[tuple[str, str], list[int]] = {}
    arrays: dict[tuple[str, str], int] = {}
    for position, job in enumerate(jobs):
        for name in filter(None, (job.name, job.member.array)):
            named.setdefault((job.namespace, name), []).append(position)
        if job.HasField("array"):
            arrays[job.namespace, job.name] = position
    for child, job in enumerate(jobs):
        for each in job.dependencies:
            name = lasting_name(each.name)
            array, _, index = name.rpartition("-")
            parents = [*named.get((each.namespace, name), ())]
            if index.isdigit() and (each.namespace, array) in arrays:
                parents.append(arrays[each.namespace, array])
            yield from ((parent, child) for parent in parents if parent != child)


def _sorted(jobs: Sequence[Job], pairs: Iterator[tuple[int, int]]) -> list[Job]:
    """The first of each pair comes before the second."""
    graph: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(len(jobs)), ()))
    for first, second in pairs:
        graph.add(second, first)
    try:
        return [jobs[position] for position in graph.static_order()]
    except CycleError:  # Names that were taken again can form one.
        return list(jobs)
