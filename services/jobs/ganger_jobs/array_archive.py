"""Questions about an array's members, which the core and the database each know a part of."""

from collections.abc import Container

from ganger.errors import GangerError, Reason
from ganger.jobs.status import RUN_MARK
from ganger.v1 import job_pb2, jobs_pb2
from ganger_common.paging import fitting, page_size
from ganger_common.shell.shell import Shell
from ganger_jobs.archive import Archive, read_page_token
from ganger_jobs.model.arrays import MAX_MEMBERS
from ganger_jobs.reconciler.core import JobsCore
from ganger_jobs.reconciler.model.roster import MAX_RERUNS, member_number, place_of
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
        most = 0 if request.only_made else size + 1
        return array.array.id, core.queries.unmade_members(array, start, most, states)

    # In this order, a member that is made meanwhile is found twice rather than never.
    array_id, unmade = await shell.read(look)
    first, end = member_number(array_id, start), member_number(array_id + 1, 0)
    most = size + MAX_RERUNS + 1  # Enough to get past one member's earlier runs.
    made = await archive.numbered(first, end, request.states, most)
    unread = place_of(made[-1].number)[1] if len(made) == most else MAX_MEMBERS
    latest = (each for each in [*unmade, *made] if RUN_MARK not in each.job.name)
    by_position = {place_of(each.number)[1]: each.job for each in latest}
    members = sorted(each for each in by_position.items() if each[0] < unread)
    size = len(fitting(members[:size], lambda member: member[1].ByteSize()))
    rest = members[size][0] if len(members) > size else unread
    return jobs_pb2.ListJobsResponse(
        jobs=[job for _, job in members[:size]],
        next_page_token=str(rest) if rest < MAX_MEMBERS else "",
    )
