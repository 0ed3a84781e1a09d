"""Questions about an array's members, which the core and the database each know a part of."""

from collections.abc import Container

from ganger.errors import GangerError, Reason
from ganger.v1 import job_pb2, jobs_pb2
from ganger_common.paging import fitting, page_size
from ganger_common.shell.shell import Shell
from ganger_jobs.archive import Archive, read_page_token
from ganger_jobs.model.arrays import MAX_MEMBERS
from ganger_jobs.reconciler.core import JobsCore
from ganger_jobs.reconciler.model.roster import member_number, place_of
from ganger_jobs.reconciler.storage.records import ListedJob


async def members_page(
    shell: Shell[JobsCore], request: jobs_pb2.ListJobsRequest
) -> jobs_pb2.ListJobsResponse:
    """In the order of their indices. A page's token is the position at which it starts."""
    archive, size = Archive(shell), page_size(request.page_size, 100, 1000)
    start = min(read_page_token(request.page_token or "0"), MAX_MEMBERS)
    states: Container[int] = set(request.states) or job_pb2.JobState.values()
    found = await archive.look_up([request.array])

    def look(core: JobsCore, now: float) -> tuple[int, list[ListedJob]]:
        array = core.queries.find(request.array, found).job
        if not array.HasField("array"):
            raise GangerError(Reason.INVALID_ARGUMENT, f"job {array.name} is not an array")
        return array.array.id, core.queries.unmade_members(array, start, size + 1, states)

    # In this order, a member that is made meanwhile is found twice rather than never.
    array_id, unmade = await shell.read(look)
    first, end = member_number(array_id, start), member_number(array_id + 1, 0)
    made = await archive.numbered(first, end, request.states, size + 1)
    members = sorted({place_of(each.number)[1]: each.job for each in [*unmade, *made]}.items())
    size = len(fitting(members[:size], lambda member: member[1].ByteSize()))
    return jobs_pb2.ListJobsResponse(
        jobs=[job for _, job in members[:size]],
        next_page_token=str(members[size][0]) if len(members) > size else "",
    )
