"""Once all work has ended, nothing of it may be left: in memory, on disk or in a timer."""

import gc
from types import FunctionType, ModuleType, NoneType

from ganger.v1.grant_pb2 import Grant
from ganger_agent.records import Record
from ganger_common.core.interface import Link
from ganger_jobs.reconciler.model.job import Job
from ganger_nodes.core.relay import Run
from ganger_scheduler.core.demands import DemandRecord
from ganger_scheduler.engine.state.jobs import GrantedTask
from tests.faults.clock import require

MAX_ALARMS = 50
LASTING_TABLES = {
    *("peers", "replies", "counters", "queue_file", "nodes", "learnt", "revocations"),
    *("past_demands", "past_runs", "past_nodes"),
    "jobs",
}
OF_LISTED_JOBS = {"manifests", "histories", "submitted"}
_WORK = {Grant, Record, Job, Run, DemandRecord, GrantedTask, Link}
_OPAQUE = {type, FunctionType, ModuleType, str, int, float, bool, NoneType}


def check_nothing_left(process, ticks):
    """`ticks` says that it has a timer that runs for ever."""
    listed = next((rows for table, rows in process.disk.items() if table.name == "jobs"), {})
    for table, rows in process.disk.items():
        lasting = table.name in LASTING_TABLES
        lasting |= table.name in OF_LISTED_JOBS and rows.keys() <= listed.keys()
        require(lasting or not rows, "rows leaked", process.name, table.name, list(rows))
    if not ticks:
        _run_out_timers(process)
    kept = (each for each in _reachable(process.core) if type(each) in _WORK)
    leaked = {type(each).__name__ for each in kept if not _is_open(each, process)}
    require(not leaked, "memory leaked", process.name, sorted(leaked))


def _run_out_timers(process):
    """An alarm may outlast its cause, if it rings once and changes nothing."""
    deadline = process.deadline
    for _ in range(MAX_ALARMS):
        if deadline is None:
            return
        deadline = process.core.advance(deadline)
        require(not process.core.out.take().writes, "a timer was left with work", process.name)
    require(deadline is None, "a timer leaked", process.name)


def _is_open(thing, process):
    return isinstance(thing, Link) and thing in process.ends


def _reachable(root):
    seen, layer = {}, [root]
    while layer:
        fresh = {
            id(each): each
            for each in layer
            if type(each) not in _OPAQUE and id(each) not in seen and not isinstance(each, type)
        }
        seen |= fresh
        layer = gc.get_referents(*fresh.values())
    return seen.values()
