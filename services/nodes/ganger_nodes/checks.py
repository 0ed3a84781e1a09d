"""What the nodes service refuses from agents, admins and owners."""

import math
import re
from collections.abc import Mapping

from ganger.errors import GangerError, Reason
from ganger.limits import MAX_AMOUNT, MAX_GPUS, MAX_LABELS, MAX_SECONDS
from ganger.v1.agent_pb2 import NodeReport
from ganger.v1.task_pb2 import Task
from ganger_common.identity import Identity, Role

MAX_TEXT = 512
JOBS_PREFIX = "job-"

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:/-]{0,252}")
_TASK_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")


def invalid(message: str) -> GangerError:
    return GangerError(Reason.INVALID_ARGUMENT, message)


def check_name(what: str, name: str) -> None:
    if not _NAME.fullmatch(name):
        raise invalid(f"{name[:80]!r} is not a {what} name: use letters, digits and . _ - : /")


def check_text(what: str, text: str) -> None:
    if len(text) > MAX_TEXT or not text.isprintable():
        raise invalid(f"{what} must be one line of at most {MAX_TEXT} characters")


def check_seconds(what: str, seconds: float) -> None:
    if not 0 <= seconds <= MAX_SECONDS:
        raise invalid(f"{what} must be from 0 to {MAX_SECONDS:,} s, not {seconds:g} s")


def check_resources(node: str, resources: Mapping[str, float]) -> None:
    if len(resources) > MAX_LABELS:
        raise invalid(f"{node} has more than {MAX_LABELS} kinds of resource")
    for name, amount in resources.items():
        check_name("resource", name)
        most = MAX_GPUS if name == "gpu" else MAX_AMOUNT
        if not 0 <= amount <= most:
            raise invalid(f"{node}: {name} must be between 0 and {most:,}, not {amount:g}")
    if resources.get("gpu", 0) % 1:
        raise invalid(f"{node}: a node has a whole number of GPUs, not {resources['gpu']:g}")


def check_placement(partition: str, rack: str, labels: Mapping[str, str]) -> None:
    if partition:
        check_name("partition", partition)
    check_text("a rack", rack)
    if len(labels) > MAX_LABELS:
        raise invalid(f"a node has at most {MAX_LABELS} labels")
    for key, value in labels.items():
        check_name("label", key)
        check_text(f"the label {key}", value)


def check_report(report: NodeReport) -> None:
    check_name("node", report.name)
    check_text("an address", report.address)
    check_resources(report.name, report.resources)
    check_placement(report.partition, report.rack, report.labels)
    check_text("a runtime", report.runtime)
    check_text("a user", report.only_user)
    for taint in report.taints:
        check_text("a taint", taint)
    check_seconds("fence_seconds", report.fence_seconds)
    indices = [gpu.index for gpu in report.gpus]
    if len(set(indices)) < len(indices) or max(indices, default=0) >= MAX_GPUS:
        raise invalid(f"{report.name}: GPU indices must differ, and be below {MAX_GPUS}")
    if not report.first_port <= report.last_port < 2**16:
        raise invalid(f"{report.name}: {report.first_port}-{report.last_port} is no range of ports")


def check_task(task: Task, caller: Identity) -> None:
    if not _TASK_ID.fullmatch(task.id):
        raise invalid(f"{task.id[:80]!r} is not a task id: use up to 128 of A-Z a-z 0-9 . _ -")
    if task.id.startswith(JOBS_PREFIX) and caller.role is not Role.SERVICE:
        raise invalid(f"task ids that start with {JOBS_PREFIX!r} are the jobs service's")
    if task.HasField("pod") and caller.role is not Role.SERVICE:
        message = f"task {task.id} has a pod, which only the jobs service may send: submit a job"
        raise GangerError(Reason.FORBIDDEN, message)
    if not 0 < task.grant_id < 2**63:
        raise invalid(f"task {task.id} names no grant")
    check_seconds(f"the grace period of task {task.id}", task.grace_seconds)
    if not math.isfinite(task.stop.kill_time):
        raise invalid(f"the kill time of task {task.id} is not a time")
