import heapq
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from msgspec.structs import replace

from scheduler_daemon.analysis.capacity import Progress
from scheduler_daemon.analysis.moves.make_room import room_for_one
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.engine.deciding import decide
from scheduler_daemon.engine.decision import DecisionInputs
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.fleet import Fleet, in_service
from scheduler_daemon.fleet.planning_view import PlanningView
from scheduler_daemon.fleet.summary import Summarizer
from scheduler_daemon.fleet.usage import COMMON_CLASSES
from scheduler_daemon.model.boot_record import BootRecord
from scheduler_daemon.model.context import Context
from scheduler_daemon.model.ledger import InstanceLocations
from scheduler_daemon.model.request import Flavor, RequestSpec, SelectCall
from scheduler_daemon.model.snapshot import FleetSnapshot
from scheduler_daemon.model.trace import Lifetime, Size

CLASSES = ("VCPU", "MEMORY_MB")
_MOMENTS = 400


@dataclass(frozen=True)
class Moment:
    time: float
    use: dict[str, float]  # as shares of the capacity in service
    stranded: dict[str, float]
    rejected_vcpus: int


@dataclass
class Outcome:
    requests: Counter[Size]
    rejected: Counter[Size] = field(default_factory=Counter)
    peak_use: dict[str, float] = field(default_factory=lambda: dict.fromkeys(COMMON_CLASSES, 0.0))
    first_refusal: str | None = None
    moves: int = 0
    moved_mb: int = 0
    timeline: list[Moment] = field(default_factory=list)

    @property
    def rejected_vcpus(self) -> int:
        return sum(size.vcpus * count for size, count in self.rejected.items())

    def rejected_of(self, resource_class: str) -> int:
        return sum(
            dict(size.resources).get(resource_class, 0) * count for size, count in self.rejected.items()
        )

    @property
    def other_classes(self) -> list[str]:
        return sorted({name for size in self.requests for name, _ in size.resources})

    @property
    def stranded(self) -> dict[str, float]:
        return max(self.timeline, key=lambda moment: max(moment.use[name] for name in CLASSES)).stranded


def simulate(
    policy: Policy,
    fleet: FleetSnapshot,
    trace: Sequence[Lifetime],
    seed: int,
    progress: Progress,
    most_moves: int = 0,
) -> Outcome:
    """A rejected request does not come back. Builds take no time, and the fleet's own instances never end.

    Up to `most_moves` instances move, in no time, for a request that would otherwise be rejected.
    """
    return _Replay(policy, fleet, trace, seed, most_moves).run(progress)


def without_instances(fleet: FleetSnapshot) -> FleetSnapshot:
    """Return the same hosts empty, for a trace that has their instances among its rows."""
    nodes = [
        replace(
            each,
            pending=[],
            report=replace(each.report, instances=[], num_io_ops=0, disk_available_least=None),
        )
        for each in fleet.nodes
    ]
    return replace(fleet, nodes=nodes, boot_records={})


@cache
def _spec(size: Size) -> RequestSpec:
    name = "-".join(
        map(str, (size.vcpus, size.memory_mb, size.disk_gb, *(each for _, each in size.resources)))
    )
    specs = {f"resources:{resource_class}": str(amount) for resource_class, amount in size.resources}
    return RequestSpec(
        flavor=Flavor(
            name=name, vcpus=size.vcpus, memory_mb=size.memory_mb, root_gb=size.disk_gb, extra_specs=specs
        )
    )


class _Replay:
    def __init__(
        self, policy: Policy, fleet: FleetSnapshot, trace: Sequence[Lifetime], seed: int, most_moves: int
    ) -> None:
        self._policy, self._trace = policy, sorted(trace, key=lambda each: each.start)
        self._planner, self._most_moves = Planner(policy, fleet), most_moves
        self._view = self._planner.view
        self._inputs = DecisionInputs(Context(), np.random.default_rng(seed))
        self._clock_offset = time.time() - self._trace[0].start
        self._ends: list[tuple[float, str]] = []
        self._outcome = Outcome(Counter(each.size for each in trace))
        view = Fleet(self._view, policy.ratio_keys)
        self._in_service = in_service(view)
        self._pools = {name: view.pool(name) for name in CLASSES}
        self._capacity = {
            name: max(int(pool.limit @ self._in_service), 1) for name, pool in self._pools.items()
        }
        self._summarizer = Summarizer(policy.settings.general.default_availability_zone)
        self._memory_for_a_vcpu = sum(each.size.memory_mb for each in trace) / sum(
            each.size.vcpus for each in trace
        )

    def run(self, progress: Progress) -> Outcome:
        stride = -(-len(self._trace) // _MOMENTS)
        for first in range(0, len(self._trace), stride):
            batch = self._trace[first : first + stride]
            for number, lifetime in enumerate(batch, first):
                while self._ends and self._ends[0][0] <= lifetime.start:
                    self._view.evict(ended := heapq.heappop(self._ends)[1])
                    del self._planner.records[ended]
                self._start(f"00000000-0000-4000-8000-{number:012}", lifetime)
            self._outcome.timeline.append(self._moment(batch[-1].start))
            progress(len(batch))
        return self._outcome

    def _start(self, uuid: str, lifetime: Lifetime) -> None:
        call = SelectCall(_spec(lifetime.size), [uuid], return_alternates=False)
        locations = InstanceLocations(now=lifetime.start + self._clock_offset)
        decision = decide(self._policy, PlanningView(self._view, locations), call, self._inputs)
        if decision.failure and self._most_moves and self._make_room(call.spec):
            decision = decide(self._policy, PlanningView(self._view, locations), call, self._inputs)
        if decision.plan:
            (claim,) = decision.plan.placements
            self._view.assume_running(claim.as_claim())
            self._planner.records[uuid] = BootRecord(call.spec)
            heapq.heappush(self._ends, (lifetime.end, uuid))
        else:
            self._outcome.rejected[lifetime.size] += 1
            self._outcome.first_refusal = self._outcome.first_refusal or str(decision.failure)
        for name, share in self._use().items():
            self._outcome.peak_use[name] = max(self._outcome.peak_use.get(name, 0.0), share)

    def _make_room(self, spec: RequestSpec) -> bool:
        if not (draft := room_for_one(self._planner, spec, self._most_moves)):
            return False
        self._outcome.moves += draft.moved_instances
        self._outcome.moved_mb += draft.moved_mb
        for claim in (each for move in draft.moves for each in move.claims):
            self._view.evict(claim.instance.uuid)
            self._view.assume_running(claim)
        return True

    def _use(self) -> dict[str, float]:
        resources = self._summarizer.summarize(Fleet(self._view, self._policy.ratio_keys)).resources
        return dict.fromkeys(CLASSES, 0.0) | {name: each.share for name, each in resources.items()}

    def _moment(self, now: float) -> Moment:
        """Stranded is what a host has free beyond what its other resource can match, in the trace's mix."""
        vcpus, memory = (
            np.maximum(pool.limit - pool.used, 0)[self._in_service] for pool in self._pools.values()
        )
        usable = np.minimum(vcpus, memory / self._memory_for_a_vcpu)
        idle = {"VCPU": vcpus - usable, "MEMORY_MB": memory - usable * self._memory_for_a_vcpu}
        return Moment(
            now,
            self._use(),
            {name: max(float(idle[name].sum()), 0.0) / self._capacity[name] for name in CLASSES},
            self._outcome.rejected_vcpus,
        )
