"""`ganger simulate`: the scheduler on a virtual clock."""

import gc
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ganger.errors import GangerError, Reason
from ganger_cli import periods
from ganger_cli.output import JsonFlag, console, print_json, print_table, show, warn

if TYPE_CHECKING:
    from ganger_scheduler.public.queue_files import QueueFile
    from ganger_scheduler.public.simulation import Simulation

LONG_RUN_EVENTS = 2000


def simulate(
    file: Annotated[Path | None, typer.Argument(help="A scenario, in YAML or JSON.")] = None,
    as_json: JsonFlag = False,
    jobs: Annotated[int, typer.Option(min=0, help="The most jobs to list in the table.")] = 200,
    queues: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A queue file to play it under.")
    ] = None,
    from_history: Annotated[
        bool,
        typer.Option("--from-history", help="Replay the cluster's own past, and compare waits."),
    ] = False,
    since: periods.Since = None,
    until: periods.Until = None,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the past as a scenario.")
    ] = None,
) -> None:
    """Play a scenario, or the cluster's past, through the scheduler and show what happens."""
    if from_history == (file is not None):
        both = ", not both" if from_history else ""
        message = f"give a scenario's FILE or --from-history{both}"
        raise GangerError(Reason.INVALID_ARGUMENT, message)
    if not from_history and (since, until, save) != (None, None, None):
        message = "--since, --until and --save go with --from-history"
        raise GangerError(Reason.INVALID_ARGUMENT, message)
    # NumPy's worker threads cost more to start than they would ever save here.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Nearly all that a run makes lives to its end, so looking for garbage only costs time.
    gc.disable()
    other = None if queues is None else _read_queues(queues)
    if file is not None:
        _play(file, other, as_json, jobs)
        return
    from ganger_cli.planning.replay import replay_history

    if save and queues and save.exists() and save.samefile(queues):
        raise GangerError(Reason.INVALID_ARGUMENT, f"--save would overwrite the queue file {save}")
    replay_history(periods.read_period(since, until), other, save, as_json, _run)


def _read_queues(path: Path) -> "QueueFile":
    from ganger_scheduler.public.queue_files import read_file

    loaded = read_file(path)
    warn(f"{path}: {warning}" for warning in loaded.config.warnings)
    return loaded


def _play(file: Path, queues: "QueueFile | None", as_json: bool, jobs: int) -> None:
    from ganger_scheduler.public import simulation as simulator

    config = replace(queues.config, warnings=()) if queues else None
    simulation = simulator.Simulation(simulator.load_scenario(file, config))
    _run(simulation)
    gc.freeze()  # Or the last collection, at exit, would walk all of it.
    warn(simulation.warnings)
    if as_json:
        print_json(simulator.to_json(simulation), indent=None)
        return
    if jobs:
        print_table(*simulator.job_table(simulation, jobs))
        if (more := len(simulation.jobs) - jobs) > 0:
            show(f"and {more:,} more: see --jobs and --json")
        if reasons := list(simulator.reasons(simulation, jobs)):
            show("", *reasons)
        show()
    print_table(*simulator.queue_table(simulation))
    show("", f"{simulator.totals(simulation)}")


def _run(simulation: "Simulation") -> None:
    events = len(simulation.scenario.events)
    if events < LONG_RUN_EVENTS or not sys.stderr.isatty():
        simulation.run()
        return
    from rich.progress import Progress

    with Progress(console=console(stderr=True), transient=True) as progress:
        bar = progress.add_task("simulating", total=events)
        simulation.run(lambda applied: progress.update(bar, completed=applied))
