"""What a plan of moves costs, beside loading the same fleet from a file."""

import time

from scheduler_daemon import api
from scheduler_daemon.analysis.moves.drain import drain
from scheduler_daemon.analysis.moves.failover import failover, failure_domains
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.formats.fleet_file import dump_text, read_fleet_file
from tools.benchmark import workload
from tools.benchmark.report import row

_TURNS = 3


def _timed(run, *arguments):
    started = time.perf_counter()
    result = run(*arguments)
    return time.perf_counter() - started, result


def _load(policy, path):
    return Planner(policy, read_fleet_file(path))


def _unwatched(count):
    """Take the place of a progress bar."""


def measure(hosts, folder):
    (path := folder / "plans.json").write_text(dump_text(workload.fleet(hosts), as_json=True))
    policy, loads, drains, failovers = Policy(api.Config([]).settings), [], [], []
    for _ in range(_TURNS):
        load, planner = _timed(_load, policy, path)
        seconds, plan = _timed(drain, planner, failure_domains(planner.view, "rack", "")["r0"], _unwatched)
        assert plan.complete
        loads.append(load)
        drains.append(seconds / load)
        seconds, failures = _timed(failover, planner, failure_domains(planner.view, None, ""), _unwatched)
        assert not failures
        failovers.append(seconds / load)
    row(f"Loading {hosts:,} hosts from a JSON file, seconds", loads, ".1f")
    row("Draining a rack of 40, against loading", drains, ".2f")
    row("The failure of each host in turn, against loading", failovers, ".1f")
