"""The instances that fit already stand in the draft as placeholders, so that no move takes their room."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from scheduler_daemon.analysis.capacity import Progress, count_fitting
from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.exhaustive import Goal, Rank, improved
from scheduler_daemon.analysis.moves.making_way import Newcomer, Tactic, WayMaker
from scheduler_daemon.analysis.moves.plan import MovePlan
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.analysis.moves.waves import in_waves
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.model.ledger import Claim
from scheduler_daemon.model.request import RequestSpec

_MOST_PLACEHOLDERS = 20_000  # past this, one stands for all of a node's
_FEW_MOVES = 3


def _by_vcpus(count: int, resources: Mapping[str, int]) -> tuple[float, ...]:
    return count, resources.get("VCPU", 0)


_TACTICS = [
    Tactic(cost, classes, tries=2000)
    for cost in (Tactic().cost, _by_vcpus)
    for classes in ((), ("VCPU",), ("MEMORY_MB",))
]


def make_room(
    planner: Planner, spec: RequestSpec, most: int, wanted: int | None, progress: Progress
) -> MovePlan:
    """Find up to `most` moves after which the most instances fit, or the fewest after which `wanted` do."""
    start, search = Draft(planner), _Search(planner, spec, most, wanted or math.inf)

    def rank(draft: Draft) -> Rank:
        costs = (draft.moved_instances, draft.moved_mb)
        return -min(search.fitting(draft).sum(), search.wanted), *(costs if wanted else costs[::-1])

    def bound(draft: Draft) -> Rank:
        return -search.wanted, draft.moved_instances + 1, draft.moved_mb

    drafts = [start]
    for tactic in _TACTICS if search.fits < search.wanted else ():
        drafts.append(in_waves(planner, search.run(tactic).moves)[1])
        progress(1)
    best = improved(start, min(drafts, key=rank), Goal(rank, bound, search.everywhere, most))
    waves, after = in_waves(planner, best.moves)
    fits = int(search.fitting(after).sum())
    return MovePlan(waves, after, not wanted or fits >= wanted, fits=(search.fits, fits))


def moves_that_would_help(planner: Planner, spec: RequestSpec, wanted: int) -> int | None:
    """Return how many moves would make room for these instances, if a short search finds that a few do."""
    search = _Search(planner, spec, _FEW_MOVES * min(wanted, 10), wanted)
    if search.fits >= wanted or wanted - search.fits > search.most:
        return None
    after = in_waves(planner, search.run(Tactic(tries=20, nodes=2000), chains=False).moves)[1]
    return after.moved_instances if search.fitting(after).sum() >= wanted else None


def room_for_one(planner: Planner, spec: RequestSpec, most: int) -> Draft | None:
    """Return up to `most` moves after which a request that fits nowhere does fit."""
    draft, everywhere = Draft(planner), np.ones(len(planner.view), bool)
    row = WayMaker(draft, _newcomer(planner, spec, everywhere), everywhere, Tactic(tries=20)).make_way(most)
    return None if row is None else draft


def _newcomer(planner: Planner, spec: RequestSpec, everywhere: Mask) -> Newcomer:
    return Newcomer(
        planner.policy.demands.of(spec).total,
        lambda draft: draft.judge(spec, everywhere),
        lambda draft, row: bool(len(draft.judge(spec, draft.fleet.mask_of([row])).hosts)),
    )


class _Search:
    def __init__(self, planner: Planner, spec: RequestSpec, most: int, wanted: float) -> None:
        self._planner, self._spec, self.most, self.wanted = (
            planner,
            replace(spec, instance_uuid=None),
            most,
            wanted,
        )
        self.everywhere, self._demand = np.ones(len(planner.view), bool), planner.policy.demands.of(spec)
        self._uuids = (f"00000000-0000-4000-9000-{number:012}" for number in range(10**12))
        self._counts = self.fitting(Draft(planner))
        self.fits = int(self._counts.sum())
        self._full: Draft | None = None

    def fitting(self, draft: Draft) -> Column:
        """Return how many of the wanted instances each node has room for."""
        return count_fitting(self._planner.policy, draft.view_for(self._spec).fork(), self._spec)

    def run(self, tactic: Tactic, *, chains: bool = True) -> Draft:
        """Free one more place by the fewest moves, again and again."""
        self._full = self._full or self._with_placeholders()
        draft, fits = self._full.fork(), self.fits
        newcomer = _newcomer(self._planner, self._spec, self.everywhere)
        for each in [tactic, *[Tactic(tactic.cost, chains=True, tries=20, nodes=3000)] * chains]:
            before = -1
            while before < fits < self.wanted and draft.moved_instances < self.most:
                before, maker = fits, WayMaker(draft, newcomer, self.everywhere, each)
                fits += sum(self._gains(draft, maker, self.wanted - fits))
        return draft

    def _gains(self, draft: Draft, maker: WayMaker, wanted: float) -> Iterator[int]:
        known = len(draft.moves)
        while wanted > 0 and (row := maker.make_way(self.most - draft.moved_instances)) is not None:
            while wanted > 0 and self._hold_a_place(draft, row):
                wanted -= 1
                yield 1
            maker.look_again({each for move in draft.moves[known:] for each in (move.row, move.unit.row)})
            known = len(draft.moves)

    def _with_placeholders(self) -> Draft:
        draft, demand = Draft(self._planner), self._demand
        is_plain = not (
            demand.guest or demand.numbered or self._spec.instance_group or draft.view.provided_classes
        )
        for row in self._counts.nonzero()[0].tolist():
            if is_plain and self.fits > _MOST_PLACEHOLDERS:
                total = {name: amount * self._counts.item(row) for name, amount in demand.total.items()}
                draft.view.assume_running(
                    Claim(draft.view.records[row].node, self._spec.instance(next(self._uuids), total))
                )
            else:
                for _ in range(self._counts[row]):
                    self._hold_a_place(draft, row)
        return draft

    def _hold_a_place(self, draft: Draft, row: int) -> bool:
        if claim := draft.claim_for(self._spec, next(self._uuids), draft.fleet.mask_of([row])):
            draft.view.assume_running(claim)
        return bool(claim)
