"""Playing a scenario, or a cluster's past."""

from ganger_scheduler.simulator import (
    Simulation,
    job_table,
    load_scenario,
    parse_scenario,
    queue_table,
    reasons,
    save_scenario,
    to_json,
    totals,
)
from ganger_scheduler.simulator.comparison import REAL, Comparison, real_fates, simulated_fates
from ganger_scheduler.simulator.replay import replay_of

__all__ = [
    "REAL",
    "Comparison",
    "Simulation",
    "job_table",
    "load_scenario",
    "parse_scenario",
    "queue_table",
    "real_fates",
    "reasons",
    "replay_of",
    "save_scenario",
    "simulated_fates",
    "to_json",
    "totals",
]
