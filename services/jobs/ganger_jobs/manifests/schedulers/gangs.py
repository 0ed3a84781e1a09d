"""How many of a job's replicas are placed together or not at all."""

import msgspec

from ganger_jobs.documents.fields import Fields
from ganger_jobs.frameworks import Framework
from ganger_jobs.manifests.schedulers.marks import Marks, Mention, settle
from ganger_jobs.manifests.schedulers.words import Meaning

_MAX_TASK_GROUPS_LENGTH = 256 * 2**10
"""Kubernetes' limit for all of a pod's annotations."""


class _TaskGroup(msgspec.Struct, rename="camel"):
    name: str
    min_member: int


def read_minimum(framework: Framework, policy: Fields, marks: Marks) -> int:
    """Sizes that differ as written agree if the job can only take them for the same."""
    total, smallest = len(framework.spec.replicas), framework.smallest_gang()
    mentions = [Mention(policy, "minAvailable"), *marks.of(Meaning.GANG_SIZE)]
    sizes = [(each, each.fields.integer(each.key) or 0) for each in mentions]
    if members := marks.in_pod_groups("minMember"):
        sizes.insert(1, (members[0], sum(each.fields.integer(each.key) or 0 for each in members)))
    if listings := marks.of(Meaning.TASK_GROUPS):
        sizes.append((listings[0], _task_groups_size(listings)))
    asked = {mention: size for mention, size in sizes if size}
    if not asked or not total:
        return framework.default_gang()
    possible = [(mention, min(max(size, smallest), total)) for mention, size in asked.items()]
    winner, minimum = settle(possible, Meaning.GANG_SIZE)
    if minimum != asked[winner]:
        why = "has only" if asked[winner] > total else "cannot start with fewer than"
        winner.fields.warn(f"read as {minimum}: this job {why} {minimum} replicas", winner.key)
    return minimum


def _task_groups_size(listings: list[Mention]) -> int:
    """Each pod template may list all of YuniKorn's task groups, or only its own."""
    sizes: dict[str, list[tuple[Mention, int]]] = {}
    for listing in listings:
        if len(text := listing.fields.text(listing.key)) > _MAX_TASK_GROUPS_LENGTH:
            message = f"is longer than the limit of {_MAX_TASK_GROUPS_LENGTH:,} characters"
            raise listing.fields.error(message, listing.key)
        try:
            groups = msgspec.json.decode(text, type=list[_TaskGroup], strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            message = f"must be a JSON list of task groups, with name and minMember: {error}"
            listing.fields.obstacle(message, listing.key)
            continue
        for group in groups:
            sizes.setdefault(group.name, []).append((listing, max(group.min_member, 0)))
    return sum(settle(given, Meaning.GANG_SIZE)[1] for given in sizes.values())
