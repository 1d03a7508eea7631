"""The engine alone: what a policy or a kind of request costs, beside a plain request on the same fleet."""

import random
import statistics
import time
from collections import Counter

import numpy as np
from msgspec.structs import replace

from scheduler_daemon import api
from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.model.layout import holdings
from scheduler_daemon.model.ledger import InstanceLocations, NodeState
from tests.builders import ROOT
from tools.benchmark import workload
from tools.benchmark.report import row

_TURNS, _DECISIONS = 9, 100


class Decider:
    def __init__(self, fleet):
        self.table, self._random = OfflineFleet(fleet).table, random.Random(1)
        self._given = DecisionInputs(api.Context(), np.random.default_rng(1))

    def milliseconds(self, policy, change, count=_DECISIONS):
        """The median. Each claim stays, so that the next decision finds a changed host."""
        times = []
        for _ in range(count):
            spec, uuid = workload.request(self._random)
            call = api.SelectCall(change(spec), [uuid])
            started, view = time.perf_counter(), PlanningView(self.table, InstanceLocations())
            (place,) = decide(policy, view, call, self._given).plan.placements
            times.append(1000 * (time.perf_counter() - started))
            record = self.table.records[self.table.row_of[place.node]]
            pending = (
                Counter(record.pending)
                + Counter(record.parts)
                + Counter(holdings(place.instance.resources, place.parts))
            )
            self.table.put_state(
                place.node, NodeState(reported=record.reported, pending=pending, claims=record.claims + 1)
            )
        return statistics.median(times)


def _policy(name):
    return Policy(api.Config([ROOT / f"etc/policies/{name}.conf"]).settings)


def _pinned(spec):
    specs = {"hw:cpu_policy": "dedicated", "hw:numa_nodes": "2"}
    return replace(spec, flavor=api.Flavor(vcpus=8, memory_mb=16384, root_gb=40, extra_specs=specs))


def _plain(spec):
    return spec


def measure(hosts):
    spread, dense = _policy("spread"), _policy("dense")
    for title, fleet, policy, change in (
        ("dense.conf", workload.fleet(hosts), dense, _plain),
        ("A pinned two-cell request", workload.numa_fleet(hosts), spread, _pinned),
    ):
        decider = Decider(fleet)
        first = decider.milliseconds(policy, change, 1)
        turns = [
            (decider.milliseconds(spread, _plain), decider.milliseconds(policy, change))
            for _ in range(_TURNS)
        ]
        detail = (
            f"{statistics.median(own for _, own in turns):.2f} ms; the first of its shape took {first:.0f} ms"
        )
        row(
            f"{title} against a plain decision, {hosts:,} hosts",
            [own / plain for plain, own in turns],
            ".2f",
            detail,
        )
