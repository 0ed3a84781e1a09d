"""Print the results of `bench.py` as Markdown tables, or put them into a page."""

import argparse
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

Json = dict[str, Any]
PEERS = {
    "ganger": "Ganger",
    "slurm": "Slurm",
    "nomad": "Nomad",
    "ray": "Ray",
    "hyperqueue": "HyperQueue",
}
NAMES = PEERS | {"floor": "Bare spawn loop"}
SERVICES = ("scheduler", "nodes", "jobs")


class Figure(NamedTuple):
    title: str
    unit: str
    of_peer: Callable[[Json], float]
    of_floor: Callable[[Json], float] | None = None
    more_is_better: bool = False

    def of(self, results: Json, name: str) -> float | None:
        """None if that was not measured."""
        read = self.of_floor if name == "floor" else self.of_peer
        try:
            return read(results[name]) if read else None
        except (KeyError, TypeError):
            return None


def _medians(paths: Json, key: str) -> list[float]:
    return [path[key]["median"] for path in paths.values()]


# Where a peer has several ways to submit, its best counts.
GANG = Figure(
    "Gang of 8",
    "ms",
    lambda peer: 1000 * min(_medians(peer["B_gang_start"], "seconds")),
    lambda floor: 1000 * floor["gang_start_s"]["median"],
)
RATE = Figure(
    "Throughput",
    "jobs/s",
    lambda peer: max(_medians(peer["C_throughput"], "jobs_per_s")),
    lambda floor: floor["spawn_per_s_64"]["median"],
    more_is_better=True,
)
PREEMPTION = Figure(
    "Preemption", "ms", lambda peer: 1000 * peer["D_preemption"]["seconds"]["median"]
)
COLD = Figure("Cold start", "s", lambda peer: peer["A_cold_start"]["seconds"])
PSS = Figure("Idle PSS", "MiB", lambda peer: peer["E_idle_memory"]["pss_mib"])
RSS = Figure("Idle RSS", "MiB", lambda peer: peer["E_idle_memory"]["rss_mib"])
FIGURES = (GANG, RATE, PREEMPTION, COLD, PSS, RSS)
TARGETS = [
    (GANG, "must", "ray", 1),
    (GANG, "must", "slurm", 0.5),
    (GANG, "aim", "hyperqueue", 1),
    (RATE, "must", "ray", 1),
    (RATE, "must", "slurm", 10),
    (RATE, "aim", "floor", 0.5),
    (PREEMPTION, "must", "nomad", 0.5),
    (PREEMPTION, "aim", "nomad", 0.25),
    (COLD, "must", "slurm", 0.5),
    (COLD, "aim", "slurm", 0.25),
    (PSS, "must", "ray", 0.4),
    (PSS, "aim", "nomad", 1),
    (RSS, "must", "ray", 0.4),
    (RSS, "aim", "nomad", 1),
]


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def _judged(value: float, limit: float, *, at_least: bool = False) -> tuple[str, str]:
    met = value >= limit if at_least else value <= limit
    return f"{'≥' if at_least else '≤'} {number(limit)}", "met" if met else "**missed**"


def hardware(results: Json) -> str:
    text = "{cores} cores of {processor}, {memory_gib} GiB, Python {python}.".format_map(
        results["machine"]
    )
    if floor := results.get("floor"):
        text += f" A synced write takes {number(floor['fsync_ms']['median'])} ms."
    return text


def figures(results: Json) -> str:
    def label(name: str) -> str:
        version = re.search(r"\d[\d.]*", results[name].get("version", ""))
        return f"{NAMES[name]} {version[0]}" if version else NAMES[name]

    rows = (
        [label(name), *(number(figure.of(results, name)) for figure in FIGURES)]
        for name in NAMES
        if results.get(name)
    )
    text = _table(["", *(f"{figure.title}, {figure.unit}" for figure in FIGURES)], rows)
    if paths := (results.get("ganger") or {}).get("C_throughput"):
        ways = (
            f"`{name}` {number(path['jobs_per_s']['median'])} jobs a second, at "
            f"{number(path['cpu_ms_per_job']['median'])} ms of CPU each"
            for name, path in paths.items()
        )
        text += f"\n\nGanger's ways to submit: {'; '.join(ways)}."
    return text


def ratios(results: Json) -> str:
    rows = []
    for figure, kind, peer, limit in TARGETS:
        ours, theirs = figure.of(results, "ganger"), figure.of(results, peer)
        if ours is not None and theirs is not None:
            bound, verdict = _judged(ours / theirs, limit, at_least=figure.more_is_better)
            rows.append(
                [figure.title, NAMES[peer], number(ours / theirs), f"{kind} {bound}", verdict]
            )
    return _table(["Figure", "Against", "Ganger ÷ peer", "Target", ""], rows)


def _scale_rows(scale: Json, binds_per_s: float | None) -> Iterator[Sequence[str]]:
    for key, what in [("grants_to_singles", "one slot"), ("grants_to_gangs", "1 to 64 slots")]:
        rate = scale[key]["per_s"]
        verdict = _judged(rate, 10 * binds_per_s, at_least=True) if binds_per_s else ("", "")
        yield f"Stored grants a second, to demands of {what}", number(rate), *verdict
    started = scale["tasks_started"]["per_s"]
    yield "Tasks a second, from submission to their agents", number(started), "", ""
    idle, busy = scale["gang_start_idle_ms"], scale["gang_start_busy_ms"]
    yield "A gang's start on 8 empty nodes, ms", number(idle), "", ""
    what = f"The same on {scale['nodes']:,} nodes that run {scale['tasks']:,} tasks, ms"
    yield what, number(busy), *_judged(busy, 3 * idle)
    for service in SERVICES:
        restart = scale[f"restart_{service}"]
        answers, starts = restart["answers_s"], restart["starts_gang_s"]
        yield f"SIGKILL of {service}: until it answers, s", number(answers), *_judged(answers, 5)
        yield "and until a new gang has started, s", number(starts), "", ""
        if service == "nodes":
            yield "and until every agent is back, s", number(restart["all_attached_s"]), "", ""
    percent, rss = scale["idle"]["percent_of_a_core"], scale["idle"]["rss_mib"]
    yield "Idle CPU of the three services, % of a core", number(percent), *_judged(percent, 10)
    yield f"RSS of {', '.join(rss)}, MiB", ", ".join(map(number, rss.values())), "", ""


def _history_rows(history: Json) -> Iterator[Sequence[str]]:
    few, many = history["finished_jobs"]
    for key, what in [("submit_ms", "Submit"), ("list_ms", "List 100")]:
        before, after = history[key]
        yield f"{what} with {few:,} finished jobs, ms", number(before), "", ""
        yield f"{what} with {many:,}, ms", number(after), *_judged(after, 1.5 * before)


def _all_scale_rows(results: Json) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = []
    if binds := results.get("kubernetes"):
        theirs, ours = binds["pods_per_s"], binds["ganger_pods_per_s"]
        what = f"Pods that kube-scheduler binds a second, of {binds['pods']:,}"
        rows.append((what, number(theirs), "", ""))
        verdict = _judged(ours, 2 * theirs, at_least=True)
        rows.append(("The same through Ganger's Kubernetes runtime", number(ours), *verdict))
    if scale := results.get("scale"):
        rows += _scale_rows(scale, binds and binds["pods_per_s"])
    if history := results.get("history"):
        rows += _history_rows(history)
    return rows


def at_scale(results: Json) -> str:
    return _table(["Figure", "Measured"], (row[:2] for row in _all_scale_rows(results)))


SECTIONS = {"hardware": hardware, "figures": figures, "scale": at_scale}
"""Those of the page, which gives figures and no targets."""


def render(results: Json) -> str:
    judged = _table(["Figure", "Measured", "Must", ""], _all_scale_rows(results))
    return "\n\n".join([hardware(results), figures(results), ratios(results), judged])


def fill(page: str, results: Json) -> str:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->`, for each section."""
    return re.sub(
        rf"<!-- ({'|'.join(SECTIONS)}) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{SECTIONS[found[1]](results)}\n\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--into", type=Path, help="a page whose tables are to be replaced")
    args = parser.parse_args()
    results = json.loads(args.results.read_text())
    if args.into:
        args.into.write_text(fill(args.into.read_text(), results))
    else:
        print(render(results))


if __name__ == "__main__":
    main()
