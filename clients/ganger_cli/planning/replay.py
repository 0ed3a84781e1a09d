"""`ganger simulate --from-history`: the cluster's own past, under other queues."""

import gc
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ganger import Client
from ganger.jobs.status import timestamp
from ganger_cli import periods
from ganger_cli.output import print_json, print_table, show, warn
from ganger_scheduler.public import simulation as simulator
from ganger_scheduler.public.queue_files import QueueFile, from_text
from ganger_scheduler.public.simulation import (
    REAL,
    Comparison,
    real_fates,
    replay_of,
    simulated_fates,
)

IN_FORCE, OTHER = "in_force", "other"
MOST_REFUSALS = 10


def replay_history(
    period: tuple[float, float | None],
    other: QueueFile | None,
    save: Path | None,
    as_json: bool,
    run: Callable[[simulator.Simulation], None],
) -> None:
    with Client() as client:
        history, live = client.history(*period), client.get_queue_config()
    periods.warn_of_gap(history.start_time, history.kept_from_time)
    files = {IN_FORCE: QueueFile(from_text(live.text, live.file_name), live.file_name, live.text)}
    files |= {OTHER: other} if other else {}
    replay = replay_of(history)
    if replay.left_out:
        warn([f"the replay leaves out {replay.left_out:,} whose requests were too long to keep"])
    if save:
        saved = other or files[IN_FORCE]
        simulator.save_scenario(save, replay.scenario, saved.name, saved.text)

    scenario = simulator.parse_scenario(replay.scenario, "the history")
    fates = {REAL: real_fates(replay)}
    for case, file in files.items():
        run(simulation := simulator.Simulation(replace(scenario, config=file.config)))
        fates[case] = simulated_fates(replay, simulation)
        del simulation
        gc.collect()
    comparison = Comparison(replay, fates)
    if as_json:
        times = {"since": timestamp(history.start_time), "until": timestamp(history.end_time)}
        print_json(times | comparison.as_json())
        return
    when = periods.describe_period(history.start_time, history.end_time)
    _print_comparison(comparison, when, other.name if other else "")
    if save:
        show("", f"The scenario is in {save}.")


def _print_comparison(comparison: Comparison, when: str, other_name: str) -> None:
    labels = {REAL: "what happened", IN_FORCE: "queues in force", OTHER: other_name}
    table = comparison.table(labels)
    if not table.rows:
        show(f"No jobs were submitted from {when}.")
        return
    show(f"Jobs submitted from {when}", "")
    print_table(*table)
    for case in comparison.fates:
        by_reason: defaultdict[str, list[str]] = defaultdict(list)
        for name, reason in comparison.refusals(case).items():
            by_reason[reason].append(name)
        if by_reason:
            show("", f"Refused under {'the ' if case == IN_FORCE else ''}{labels[case]}:")
        for reason, names in list(by_reason.items())[:MOST_REFUSALS]:
            more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            show(f"  {names[0]}{more}: {reason}")
        if len(by_reason) > MOST_REFUSALS:
            show("  and more: see --json")
    show(
        "",
        "A replay has the same jobs come at the same times, however long they wait, and takes",
        "an evicted job to lose no work. Judge it by how near the queues in force come to",
        "what happened.",
    )
