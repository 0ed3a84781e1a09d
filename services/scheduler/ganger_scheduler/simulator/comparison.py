"""The waits of a replay under several queue files, beside the real ones."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from statistics import fmean
from typing import Any, NamedTuple

from ganger.units import format_duration
from ganger_scheduler.simulator.replay import PastJob, Replay
from ganger_scheduler.simulator.report import Table
from ganger_scheduler.simulator.simulation import SimulatedJob, Simulation

REAL = "real"


class Fate(NamedTuple):
    """What became of one job."""

    queue: str
    wait: float
    """The wait until the job started, or else until it was withdrawn or the period ended."""
    started: bool
    refusal: str = ""


@dataclass(frozen=True)
class Comparison:
    """Jobs go by the queue that they really were in, so that each case has the same ones."""

    replay: Replay
    fates: Mapping[str, Mapping[str, Fate]]
    """By case, then by job."""

    def as_json(self) -> dict[str, Any]:
        by_queue = self._by_queue()
        return {
            "queues": {queue: self._cases(names) for queue, names in by_queue.items()},
            "total": self._cases([name for names in by_queue.values() for name in names]),
            "refused": {case: self.refusals(case) for case in self.fates if case != REAL},
        }

    def table(self, labels: Mapping[str, str]) -> Table:
        groups = self._by_queue()
        if len(groups) > 1:
            groups["(all)"] = [name for names in groups.values() for name in names]
        rows = []
        for queue, names in groups.items():
            for case, figures in self._cases(names).items():
                waits = (figures[f"{kind}_wait_seconds"] for kind in ("mean", "p90", "max"))
                rows.append(
                    [
                        *([queue, f"{len(names):,}"] if case == REAL else ["", ""]),
                        labels[case],
                        *("-" if wait is None else format_duration(wait) for wait in waits),
                        *(f"{figures[key]:,}" for key in ("not_started", "refused", "moved")),
                    ]
                )
        waits_headings = ["MEAN WAIT", "90% WITHIN", "MAX WAIT"]
        headings = ["QUEUE", "JOBS", "CASE", *waits_headings, "NOT STARTED", "REFUSED", "MOVED"]
        return Table(headings, rows)

    def refusals(self, case: str) -> dict[str, str]:
        return {name: fate.refusal for name, fate in self.fates[case].items() if fate.refusal}

    def _by_queue(self) -> dict[str, list[str]]:
        """Jobs from before the period take their room, but their waits began outside it."""
        found: defaultdict[str, list[str]] = defaultdict(list)
        for name, job in self.replay.jobs.items():
            if job.submitted >= 0:
                found[job.queue].append(name)
        return dict(sorted(found.items()))

    def _cases(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        queues = [self.replay.jobs[name].queue for name in names]
        return {
            case: _figures([fates[name] for name in names], queues)
            for case, fates in self.fates.items()
        }


def real_fates(replay: Replay) -> dict[str, Fate]:
    return {name: _real_fate(job) for name, job in replay.jobs.items()}


def simulated_fates(replay: Replay, simulation: Simulation) -> dict[str, Fate]:
    events = (event for _, event in simulation.scenario.events)
    withdrawn = {event["finish"]: event["at"] for event in events if "finish" in event}
    return {
        name: _simulated_fate(simulation.jobs[name], withdrawn.get(name, simulation.now))
        for name in replay.jobs
    }


def _real_fate(job: PastJob) -> Fate:
    if job.started is not None and job.started <= job.gone:
        return Fate(job.queue, max(job.started - job.submitted, 0), True)
    return Fate(job.queue, max(job.gone - job.submitted, 0), False)


def _simulated_fate(job: SimulatedJob, gone: float) -> Fate:
    if job.runs:
        return Fate(job.queue, job.runs[0].grant.create_time - job.submitted, True)
    return Fate(job.queue, gone - job.submitted, False, job.message)


def _figures(fates: Sequence[Fate], real_queues: Iterable[str]) -> dict[str, Any]:
    taken = [fate for fate in fates if not fate.refusal]
    waits = sorted(round(fate.wait, 3) for fate in taken)
    pairs = zip(fates, real_queues, strict=True)
    return {
        "jobs": len(fates),
        "mean_wait_seconds": round(fmean(waits), 3) if waits else None,
        "p90_wait_seconds": waits[ceil(0.9 * len(waits)) - 1] if waits else None,
        "max_wait_seconds": waits[-1] if waits else None,
        "not_started": sum(not fate.started for fate in taken),
        "refused": len(fates) - len(taken),
        "moved": sum(fate.queue not in ("", real) for fate, real in pairs),
    }
