"""What a decision that preempts costs on full hosts, beside a plain one on the same hosts with room."""

import random
import statistics
import time
from collections import Counter

import msgspec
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
from tools.benchmark import workload
from tools.benchmark.decisions import Decider
from tools.benchmark.report import row

_TURNS, _DECISIONS = 9, 50


def _full(fleet):
    """Each node has just the memory that its instances hold, and half of those are preemptible."""
    rng, entries = random.Random(0), []
    for entry in fleet.nodes:
        instances = [replace(each, preemptible=rng.random() < 0.5) for each in entry.report.instances]
        memory = api.Inventory(sum(each.resources["MEMORY_MB"] for each in instances))
        inventory = entry.report.inventory | {"MEMORY_MB": memory}
        entries.append(replace(entry, report=replace(entry.report, instances=instances, inventory=inventory)))
    return replace(fleet, nodes=entries)


class _Evictor:
    def __init__(self, fleet):
        self._table, self._random = OfflineFleet(fleet).table, random.Random(1)
        self._inputs = DecisionInputs(api.Context(), np.random.default_rng(1))

    def milliseconds(self, policy, count=_DECISIONS):
        """The median. Each instance replaces its victims, so the next decision finds a changed host."""
        times = []
        for _ in range(count):
            spec, uuid = workload.request(self._random)
            call = api.SelectCall(replace(spec, preempt=True), [uuid])
            started, view = time.perf_counter(), PlanningView(self._table, InstanceLocations())
            (place,) = decide(policy, view, call, self._inputs).plan.placements
            times += [1000 * (time.perf_counter() - started)] * bool(place.evict)
            stay = [
                each
                for each in self._table.reported_instances(self._table.row_of[place.node])
                if each.uuid not in place.evict
            ]
            held = sum((Counter(holdings(each.resources, {})) for each in (*stay, place.instance)), Counter())
            self._table.put_instances(place.node, msgspec.json.encode([*stay, place.instance]))
            self._table.put_state(place.node, NodeState(reported=dict(held)))
        return statistics.median(times)


def measure(hosts):
    policy, fleet = Policy(api.Config().settings), workload.fleet(hosts)
    plain, evictor = Decider(fleet), _Evictor(_full(fleet))
    first = evictor.milliseconds(policy, 1)
    turns = [
        (plain.milliseconds(policy, lambda spec: spec), evictor.milliseconds(policy)) for _ in range(_TURNS)
    ]
    detail = f"{statistics.median(own for _, own in turns):.2f} ms; the first took {first:.0f} ms"
    row(
        f"A decision that preempts against a plain one, {hosts:,} hosts",
        [own / plain for plain, own in turns],
        ".2f",
        detail,
    )
