"""YARN's dynamic-resources.xml: the sizes of nodes, as a file."""

import math
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from ganger.errors import GangerError, Reason
from ganger.system.spelling import likely
from ganger.v1.nodes_pb2 import NODE_STATE_EXPECTED, Node, NodeResize
from ganger_scheduler.public.queue_files import (
    Properties,
    located,
    parse_hadoop_file,
    write_hadoop_file,
)

PREFIX = "yarn.resource.dynamic."
_RESOURCES = ("memory", "vcores")
_TIMEOUT = "overcommittimeout"


def read_sizes(path: Path) -> tuple[list[NodeResize], list[str]]:
    """The file's sizes, and warnings about it."""
    with located(str(path)):
        properties = parse_hadoop_file(path, os.environ)
        listed = properties.get(PREFIX + "nodes") or ""
        nodes = list(dict.fromkeys(filter(None, map(str.strip, listed.split(",")))))
        if not nodes:
            raise GangerError(Reason.INVALID_FILE, f"{PREFIX}nodes lists no node")
        sizes = [_size(properties, node) for node in nodes]
    known = {f"{node}.{key}" for node in nodes for key in (*_RESOURCES, _TIMEOUT)} | {"nodes"}
    warnings = list(properties.warnings)
    for key in properties.raw:
        if not key.startswith(PREFIX) or key.removeprefix(PREFIX) not in known:
            near = likely(key.removeprefix(PREFIX), known, 0.85)
            warnings.append(f"{key} has no effect" + (f"; try {PREFIX}{near}" if near else ""))
    return sizes, [f"{path}: {warning}" for warning in warnings]


def _size(properties: Properties, node: str) -> NodeResize:
    """A resource that is left out stays as it is. YARN's 8 GiB and 8 vcores would evict work."""
    values = {}
    for name in (*_RESOURCES, _TIMEOUT):
        key = f"{PREFIX}{node}.{name}"
        if not (text := (properties.get(key) or "").strip()):
            continue
        if not re.fullmatch(r"[+-]?\d{1,12}", text, re.ASCII):
            raise GangerError(Reason.INVALID_FILE, f"{key} must be a whole number, not {text!r}")
        if int(text) < 0 and name in _RESOURCES:
            raise GangerError(Reason.INVALID_FILE, f"{key} must be zero or more, not {text}")
        values[name] = int(text)
    milliseconds = values.pop(_TIMEOUT, -1)
    if not values:
        keys = " or ".join(f"{PREFIX}{node}.{name}" for name in _RESOURCES)
        raise GangerError(Reason.INVALID_FILE, f"{node} is listed, and has no size: set {keys}")
    timeout = None if milliseconds < 0 else milliseconds / 1000
    return NodeResize(node=node, resources=values, overcommit_timeout_seconds=timeout)


def size_of(node: Node) -> dict[str, int]:
    """A node's keys in the file. One that has yet to register has only those that it was given."""
    left = max(node.overcommit_time - time.time(), 0)
    keys = [
        key for key in _RESOURCES if key in node.configured or node.state != NODE_STATE_EXPECTED
    ]
    sizes = {key: math.floor(node.configured.get(key, 0)) for key in keys or _RESOURCES}
    return sizes | {_TIMEOUT: round(left * 1000) if left else -1}


def write_sizes(nodes: Iterable[Node]) -> str:
    """A file that gives each node its present memory and vcores, and what is left of a deadline."""
    values: dict[str, str] = {}
    names = []
    for node in nodes:
        names.append(node.name)
        sizes = size_of(node)
        values |= {f"{PREFIX}{node.name}.{key}": str(value) for key, value in sizes.items()}
    return write_hadoop_file({PREFIX + "nodes": ",".join(names)} | values)
