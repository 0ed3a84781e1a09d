"""Runs an array's failed and cancelled members again, or one member.

An array that is going on takes them back. One that has finished gives way to a new array, with the
same name, id and members.
"""

import zlib

from ganger.errors import GangerError, Reason
from ganger.jobs.status import tally
from ganger.v1 import job_pb2
from ganger_jobs.reconciler.model.job import Job
from ganger_jobs.reconciler.model.roster import MAX_RERUNS, Mark, Roster, place_of
from ganger_jobs.reconciler.storage.records import ListedJob
from ganger_jobs.reconciler.storage.registry import ArchiveRows, Registry

_UNMADE_IS_CANCELLED = bytes.maketrans(bytes([Mark.UNMADE]), bytes([Mark.CANCELLED]))


def reopened(new: Job, old: job_pb2.Job, result: bytes, *, whole: bool) -> Roster:
    """`result` is the old array's row of `ARRAY_RESULTS`. The registry has neither as yet."""
    new.view.array.id, new.view.array.reached = old.array.id, old.array.reached
    both, size = zlib.decompress(result), old.array.size
    marks = both[:size] if whole else both[:size].translate(_UNMADE_IS_CANCELLED)
    return Roster(new, marks, both[size:])


def chosen(roster: Roster, member: ListedJob | None, *, finished: bool) -> list[int]:
    """The positions of the members to make again, or a refusal. Changes nothing."""
    name = roster.array.view.name
    if member is not None:
        positions = [place_of(member.number)[1]]
    else:
        stopping = {place_of(each.number)[1] for each in roster.members.values()}
        ended = [*roster.marked(Mark.FAILED), *roster.marked(Mark.CANCELLED)]
        positions = [position for position in ended if position not in stopping]
        if not (positions or (finished and roster.counts[Mark.UNMADE])):
            why = (
                "whose processes have gone" if ended else "to rerun; any other is rerun by its name"
            )
            message = f"the array {name} has no failed or cancelled member {why}"
            raise GangerError(Reason.WRONG_STATE, message)
    if worn := [position for position in positions if roster.reruns[position] == MAX_RERUNS]:
        worn_name = f"{name}-{roster.indices[worn[0]]}"
        message = f"{worn_name} has been rerun {MAX_RERUNS} times: submit the array anew"
        raise GangerError(Reason.TOO_LARGE, message)
    return positions


def take_back(
    registry: Registry,
    roster: Roster,
    positions: list[int],
    found: ArchiveRows,
    user: str,
    now: float,
) -> None:
    """`found` has those members' records, which are kept as earlier runs."""
    array = roster.array
    ttl = array.spec.run_policy.ttl_seconds_after_finished
    for position in positions:
        name = f"{array.view.name}-{roster.indices[position]}"
        roster.reruns[position] += 1
        if record := registry.holder(array.view.namespace, name, found):
            registry.keep_earlier_run(record, ArchiveRows(), ttl, roster.reruns[position])
        roster.mark(position, Mark.UNMADE)
    roster.count()
    array.events.add(now, "Rerun", f"rerun by {user}: {tally(array.view.array)}")
    registry.touch(array)
