"""Gives the messages that the SDK returns names for their states, and a short form.

Protobuf allows no subclass of a message, and a wrapper would not be one. So the generated classes
are changed in place, when a process makes its first client. The services make none.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

from google.protobuf.descriptor import EnumDescriptor

from ganger.system.printable import printable
from ganger.units import format_resources
from ganger.v1.grant_pb2 import Stop
from ganger.v1.job_pb2 import Job
from ganger.v1.jobs_pb2 import SubmitJobsResponse
from ganger.v1.nodes_pb2 import Node
from ganger.v1.scheduler_pb2 import Outcome
from ganger.v1.task_pb2 import TaskStatus


class EnumValue(int):
    """A number of a proto's enum. It prints as its name, and equals that name in any case."""

    name: str
    proto_name: str

    def __repr__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        as_number = spec.endswith(tuple("bcdeEfFgGnoxX%"))
        return format(int(self) if as_number else self.name, spec)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, str):
            return other.strip().lower() in (self.name.lower(), self.proto_name.lower())
        return int(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__


@functools.cache
def enum_values(enum: EnumDescriptor) -> dict[int, EnumValue]:
    prefix = re.sub("(?<=.)(?=[A-Z])", "_", enum.name).upper() + "_"
    values = {}
    for each in enum.values:
        value = values[each.number] = EnumValue(each.number)
        value.name = each.name.removeprefix(prefix).title().replace("_", "")
        value.proto_name = each.name
    return values


@functools.cache
def install() -> None:
    for kind in (Job, Node, Outcome, Stop, TaskStatus):
        _name_enums(kind)
    _shorten(Job, _job)
    _shorten(Node, _node)
    _shorten(SubmitJobsResponse, _submitted)


def _name_enums(kind: Any) -> None:
    enums = {f.name: enum_values(f.enum_type) for f in kind.DESCRIPTOR.fields if f.enum_type}
    read = kind.__getattribute__

    def attribute(message: object, name: str) -> object:
        value = read(message, name)
        return enums[name].get(value, value) if name in enums else value

    kind.__getattribute__ = attribute


def _shorten(kind: Any, describe: Callable[[Any], list[str]]) -> None:
    def short(message: object) -> str:
        return printable(f"<{kind.__name__} {', '.join(filter(None, describe(message)))}>")

    kind.__repr__ = kind.__str__ = short


def _job(job: Job) -> list[str]:
    name = job.name if job.namespace in ("", "default") else f"{job.namespace}/{job.name}"
    failures = [each.message for each in job.conditions if each.type == "Failed" and each.status]
    facts = [job.kind, job.user, job.queue, format_resources(job.resources)]
    return [f"{name}: {job.state}", *facts, *failures]


def _node(node: Node) -> list[str]:
    return [f"{node.name}: {node.state}", format_resources(node.configured), node.state_reason]


def _submitted(answer: SubmitJobsResponse) -> list[str]:
    return [f"jobs={answer.jobs}", f"warnings={answer.warnings}" if answer.warnings else ""]
