"""On a small fleet, every order of moves can be tried."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.fleet.column_cache import Mask

_MOST_NODES, _MOST_CHOICES = 16, 100  # the second is units times the nodes that they might go to
_MOST_DRAFTS = 4000

Rank = tuple[float, ...]  # lower is better


@dataclass(frozen=True)
class Goal:
    rank: Callable[[Draft], Rank]
    bound: Callable[[Draft], Rank]  # no draft that follows from this one ranks better
    among: Mask  # the nodes that may take instances
    most_moves: float = float("inf")
    must_move: Sequence[Unit] = ()  # even from a dead host


def improved(start: Draft, best: Draft, goal: Goal) -> Draft:
    """Return the best draft that can be reached from `start`, or `best` if the search finds none better."""
    rows = range(len(start.view))
    if len(rows) > _MOST_NODES:
        return best
    units = list(dict.fromkeys([*goal.must_move, *(each for row in rows for each in start.movable_on(row))]))
    if len(units) * (len(rows) - 1) > _MOST_CHOICES:
        return best
    order, best_rank, seen = itertools.count(), goal.rank(best), set[Hashable]()
    heap = [(goal.bound(start), 0, next(order), start)]
    while heap and heap[0][0] < best_rank and len(seen) < _MOST_DRAFTS:
        for draft in _next_drafts(heapq.heappop(heap)[-1], units, goal, seen):
            if (rank := goal.rank(draft)) < best_rank:
                best, best_rank = draft, rank
            if draft.moved_instances < goal.most_moves:
                heapq.heappush(heap, (goal.bound(draft), -len(draft.moves), next(order), draft))
    return best


def _next_drafts(draft: Draft, units: list[Unit], goal: Goal, seen: set[Hashable]) -> Iterator[Draft]:
    made, spare = (
        [(each.unit.kind, each.unit.row, each.row) for each in draft.moves],
        goal.most_moves - draft.moved_instances,
    )
    choices = {
        (each.kind, each.row): each
        for each in units
        if not draft.has_moved(each) and len(each.specs) <= spare
    }
    for unit in choices.values():
        for row in draft.targets(unit, goal.among).nonzero()[0].tolist():
            outcome = frozenset(Counter([*made, (unit.kind, unit.row, row)]).items())
            if outcome not in seen and (after := draft.fork()).move(unit, row):
                seen.add(outcome)
                yield after
