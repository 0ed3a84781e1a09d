"""Rewrites a queue file that an earlier scheduler stored, for the migration of its database.

That scheduler dropped unknown and empty keys, and read a bare number as a percentage, as seconds or
as MiB. The new text spells out what it read.
"""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

import yaml

from ganger.errors import GangerError
from ganger.units import BARE_MEMORY
from ganger_common.documents import load_documents
from ganger_scheduler.queues.kinds import yaml as kinds
from ganger_scheduler.queues.values import EVERYBODY
from ganger_scheduler.queues.yaml.keys import AT_TOP, IN_QUEUE, PREEMPTION_KEYS, SHARE_KEYS
from ganger_scheduler.queues.yaml.reader import read_yaml

_UNITS = {
    **dict.fromkeys(["capacity", "maximum", "min_user_limit", "max_coordinator_share"], "%"),
    **dict.fromkeys(["max_lifetime", "default_lifetime", "min_run_time"], "s"),
}
_MAY_BE_AMOUNTS = ("capacity", "maximum", "max_allocation")


def upgrade(text: str, file_name: str) -> str:
    """A file that is still accepted stays as it is."""
    with suppress(GangerError):
        read_yaml(text, file_name)
        return text
    top = _queue(load_documents(text, file_name)[0], AT_TOP, is_open=False)
    if isinstance(top.get("preemption"), dict):
        top["preemption"] = _fields(top["preemption"], PREEMPTION_KEYS)
    if partitions := top.get("partitions"):
        top["partitions"] = {n: _fields(each, ["exclusive"]) for n, each in partitions.items()}
    lines = ("".join(filter(str.isprintable, line)) for line in text.splitlines())
    return (
        "# Rewritten by an upgrade, to say what was in force. The file as applied follows it.\n"
        + yaml.safe_dump(top, sort_keys=False, allow_unicode=True)
        + "".join(f"\n# {line}" for line in lines)
        + "\n"
    )


def _queue(value: Any, known: Collection[str], *, is_open: bool) -> dict[str, Any]:
    """`is_open` says that an ancestor lets everybody submit."""
    queue = _fields(value, known)
    if is_open:
        queue.pop("submit", None)
    elif "submit" in queue:
        is_open = kinds.ACL.read(queue["submit"]) == EVERYBODY
    if known is IN_QUEUE and (partitions := queue.get("partitions")):
        queue["partitions"] = {n: _fields(each, SHARE_KEYS) for n, each in partitions.items()}
    children = queue.get("queues", [])
    if isinstance(children, dict):
        queue["queues"] = {n: _queue(c, IN_QUEUE, is_open=is_open) for n, c in children.items()}
    if not (children if isinstance(children, dict) else kinds.names(children)):
        queue.pop("queue_ordering", None)
    return queue


def _fields(value: Any, known: Collection[str]) -> dict[str, Any]:
    found = kinds.fields(value) if isinstance(value, dict | None) else {"capacity": value}
    return {k: _with_unit(k, each) for k, each in found.items() if k in known and each is not None}


def _with_unit(key: str, value: Any) -> Any:
    if key in _UNITS and kinds.BARE_NUMBER.fullmatch(text := str(value).strip()):
        return text + _UNITS[key]
    if key in _MAY_BE_AMOUNTS and BARE_MEMORY.search(text := kinds.amounts_text(value)):
        return BARE_MEMORY.sub(r"\g<0>Mi", text)
    return value
