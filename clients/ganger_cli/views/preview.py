"""What a dry run foresees, as text and as JSON."""

from collections.abc import Sequence
from typing import Any

from ganger.jobs.status import timestamp
from ganger.units import format_duration, format_resources
from ganger.v1.grant_pb2 import StopCause
from ganger.v1.scheduler_pb2 import OUTCOME_KIND_START, Outcome, Preview
from ganger_cli.output import print_table, show, warn

MOST_ROWS = 50
_HEADINGS = {
    "caused": "Because of this change:",
    "averted": "Only without this change:",
    "regardless": "With or without it:",
}


def answer_json(answer: dict[str, Any], preview: Preview | None) -> dict[str, Any]:
    """What a command that takes `--dry-run` prints. Only a dry run has a preview."""
    foreseen = {"preview": _as_json(preview)} if preview else {}
    return {"applied": preview is None, **answer, **foreseen}


def _as_json(preview: Preview) -> dict[str, Any]:
    def described(outcome: Outcome) -> dict[str, Any]:
        found = {
            "event": "start" if outcome.kind == OUTCOME_KIND_START else "eviction",
            "job": outcome.name,
            "user": outcome.user,
            "queue": outcome.queue,
            "tasks": outcome.tasks,
            "resources": dict(sorted(outcome.resources.items())),
            "nodes": list(outcome.nodes),
            "after_seconds": round(outcome.time - preview.create_time, 1),
        }
        if "stop" not in outcome:
            return found
        return found | {
            "killed_after_seconds": round(outcome.stop.kill_time - preview.create_time, 1),
            "cause": StopCause.Name(outcome.stop.cause).removeprefix("STOP_CAUSE_"),
            "reason": outcome.stop.message,
        }

    lists = {name: list(map(described, getattr(preview, name))) for name in _HEADINGS}
    return {"time": timestamp(preview.create_time), **lists, "warnings": list(preview.warnings)}


def print_preview(preview: Preview) -> None:
    warn(preview.warnings)
    if not preview.caused:
        show("", "This change would start no job and evict none.")
    for name, heading in _HEADINGS.items():
        if outcomes := getattr(preview, name):
            show("", f"{heading}")
            _print_outcomes(outcomes, preview.create_time)
    if any(o.kind == OUTCOME_KIND_START and o.time > preview.create_time for o in preview.caused):
        show("", "A job starts sooner if the tasks in its way stop before their time is up.")
    show()


def _print_outcomes(outcomes: Sequence[Outcome], now: float) -> None:
    def row(outcome: Outcome) -> list[str]:
        wait = outcome.time - now
        when = f"in {_about(wait)}" if wait >= 0.5 else "now"
        if outcome.kind == OUTCOME_KIND_START:
            what = f"starts on {_some(outcome.nodes)}"
        else:
            grace = _about(outcome.stop.kill_time - outcome.time)
            what = f"is evicted, with {grace} to stop: {outcome.stop.message}"
        size = [f"{outcome.tasks:,}", _size(outcome)]
        return [when, outcome.name, outcome.user, outcome.queue, *size, what]

    headings = ["WHEN", "JOB", "USER", "QUEUE", "TASKS", "SIZE", "WHAT"]
    print_table(headings, map(row, outcomes[:MOST_ROWS]))
    if rest := outcomes[MOST_ROWS:]:
        starts = sum(outcome.kind == OUTCOME_KIND_START for outcome in rest)
        show(f"and {starts:,} more starts and {len(rest) - starts:,} more evictions: see --json")


def _about(seconds: float) -> str:
    return format_duration(round(seconds))


def _size(outcome: Outcome) -> str:
    resources = outcome.resources
    return format_resources({"gpu": resources["gpu"]} if "gpu" in resources else resources)


def _some(nodes: Sequence[str]) -> str:
    return ", ".join(nodes[:3]) + (f" and {len(nodes) - 3:,} more" if len(nodes) > 3 else "")
