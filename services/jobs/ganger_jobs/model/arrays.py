"""An array's indices, and the spec of each of its members."""

import re
from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

from ganger.errors import invalid
from ganger_jobs.model.spec import ArraySpec, Container, EnvVar, JobSpec, Origin

MAX_MEMBERS = 1_000_000
MAX_INDEX = 10**9 - 1
MAX_INDICES_LENGTH = 16_384
_PART = re.compile(r"([0-9]{1,18})(?: *- *([0-9]{1,18})(?: *: *([0-9]{1,18}))?)?")
_MEMBER_NAME = re.compile(r"(.+)-(0|[1-9][0-9]{0,8})")
_EXAMPLES = "write it like 0-49, 1,3,5 or 0-98:2, and add %4 for four at a time"


def read_range(text: str) -> tuple[str, int]:
    """The indices in their usual spelling, which may be empty, and the throttle or else 0."""
    if len(text) > MAX_INDICES_LENGTH:
        raise invalid(f"is longer than the limit of {MAX_INDICES_LENGTH:,} characters")
    indices, percent, throttle = map(str.strip, text.partition("%"))
    if percent and not (re.fullmatch("[0-9]{1,9}", throttle) and int(throttle)):
        raise invalid(f"{throttle!r:.40} after % must be a number of members, from 1")
    parts = _parts(indices) if indices else []
    if sum(map(len, parts)) > MAX_MEMBERS:
        raise invalid(f"has more than the limit of {MAX_MEMBERS:,} members")
    return ",".join(map(_spelling, parts)), int(throttle or 0)


def _parts(indices: str) -> list[range]:
    parts = []
    for part in map(str.strip, indices.split(",")):
        if not (match := _PART.fullmatch(part)):
            raise invalid(f"{part!r:.40} is neither an index nor a range: {_EXAMPLES}")
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if last < first:
            raise invalid(f"the range {part} ends before it begins")
        if not step:
            raise invalid(f"the range {part} has a step of zero")
        if last > MAX_INDEX:
            raise invalid(f"{last} is above the highest index, {MAX_INDEX:,}")
        parts.append(range(first, last + 1, step))
    return parts


def _spelling(part: range) -> str:
    if len(part) == 1:
        return str(part[0])
    return f"{part[0]}-{part[-1]}" + (f":{part.step}" if part.step > 1 else "")


@lru_cache(maxsize=16)
def indices_of(text: str) -> Sequence[int]:
    """In rising order, each once. A member's *position* is its place among them."""
    first, *others = _parts(text)
    return array("I", sorted(set(chain(first, *others)))) if others else first


def position_of(index: int, indices: Sequence[int]) -> int | None:
    position = bisect_left(indices, index)
    return position if position < len(indices) and indices[position] == index else None


def split_member_name(name: str) -> tuple[str, int] | None:
    """The array and the index that a job of this name would have, if it were a member."""
    match = _MEMBER_NAME.fullmatch(name)
    return (match[1], int(match[2])) if match else None


def member_spec(spec: JobSpec, index: int) -> JobSpec:
    """`spec` is the array's, under its name."""
    assert spec.array is not None
    variables = own_variables(spec.array, spec.name, index)
    if spec.array.rows:
        variables |= zip(spec.array.columns, spec.array.rows[index], strict=True)
    return replace(
        with_variables(spec, variables),
        name=f"{spec.name}-{index}",
        generate_name="",
        array=None,
        parents=(),
        run_policy=replace(spec.run_policy, suspend=False),
    )


def own_variables(array: ArraySpec, name: str, index: int) -> dict[str, str | None]:
    return {
        "GANGER_ARRAY": name,
        "GANGER_ARRAY_INDEX": str(index),
        "GANGER_ARRAY_SIZE": str(len(indices_of(array.indices))),
    }


def with_variables(spec: JobSpec, variables: Mapping[str, str | None]) -> JobSpec:
    """The spec with `variables` first, so `$(NAME)` sees them. None keeps the manifest's value."""
    given = {name: value for name, value in variables.items() if value is not None}
    added = tuple(EnvVar(*each, Origin.LITERAL, submitted=True) for each in given.items())

    def changed(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(
            replace(each, env=(*added, *(old for old in each.env if old.name not in given)))
            for each in containers
        )

    groups = []
    for group in spec.groups:
        main, initial = changed(group.pod.containers), changed(group.pod.init_containers)
        groups.append(
            replace(group, pod=replace(group.pod, containers=main, init_containers=initial))
        )
    return replace(spec, groups=tuple(groups))
