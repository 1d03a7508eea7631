"""These searches find other nodes for some units, and move nothing else."""

from collections.abc import Sequence
from typing import NamedTuple

from scheduler_daemon.analysis.moves.draft import Draft
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.fleet.column_cache import Mask

_TARGETS_TRIED = 8  # for a group, whose members may fit one by one and not together
_DEEPEST = 40


class Evacuation(NamedTuple):
    draft: Draft
    stuck: list[Unit]
    is_exhaustive: bool = False  # no other choice of targets would leave none stuck

    @property
    def rank(self) -> tuple[int, int, int]:
        return sum(len(each.instances) for each in self.stuck), self.draft.moved_mb, len(self.draft.moves)


def hardest_first(draft: Draft, units: Sequence[Unit], among: Mask) -> list[Unit]:
    """Sort by how few nodes would take each, and then by size. One that must follow another comes last."""
    counts: dict[object, int] = {}
    for unit in units:
        if unit.kind not in counts:
            counts[unit.kind] = int(draft.targets(unit, among).sum())
    return sorted(largest_first(units), key=lambda each: (each.turn, counts[each.kind]))


def largest_first(units: Sequence[Unit]) -> list[Unit]:
    return sorted(units, key=lambda each: (-each.turn, each.size), reverse=True)


def move_somewhere(draft: Draft, unit: Unit, among: Mask, *, by_weight: bool = False) -> bool:
    """Move a unit to the tightest node that takes it, or `by_weight` to the daemon's own choice."""
    rows = (
        draft.preferred(unit, among, _TARGETS_TRIED)
        if by_weight
        else draft.tightest(unit, draft.targets(unit, among))
    )
    return any(draft.move(unit, row) for row in (rows[:_TARGETS_TRIED] if by_weight else rows))


def one_by_one(start: Draft, units: Sequence[Unit], among: Mask, *, by_weight: bool = False) -> Evacuation:
    draft = start.fork()
    return Evacuation(
        draft, [each for each in units if not move_somewhere(draft, each, among, by_weight=by_weight)]
    )


def evacuate(start: Draft, units: Sequence[Unit], among: Mask, steps: int) -> Evacuation:
    """Place the hardest first, each as tightly as can be, and go back on up to `steps` choices."""
    ordered = hardest_first(start, units, among)
    if not (first := one_by_one(start, ordered, among)).stuck:
        return first
    hopeless = [each for each in first.stuck if not each.turn and not start.targets(each, among).any()]
    if len(hopeless) == len(first.stuck) or len(ordered) > _DEEPEST:
        return first
    search = _Backtracking([each for each in ordered if each not in hopeless], among, steps)
    if found := search.place(start, 0):
        draft = start.fork()
        for move in found.moves[len(start.moves) :]:
            draft.apply(move)
        return Evacuation(draft, hopeless)
    return first._replace(is_exhaustive=search.steps > 0)


class _Backtracking:
    def __init__(self, units: list[Unit], among: Mask, steps: int) -> None:
        self._units, self._among, self.steps = units, among, steps

    def place(self, draft: Draft, index: int) -> Draft | None:
        if index == len(self._units):
            return draft
        unit = self._units[index]
        # Two units of one kind could swap their targets, so only one of the two orders is tried.
        earlier = draft.moves[-1] if index and self._units[index - 1].kind == unit.kind else None
        for row in draft.tightest(unit, draft.targets(unit, self._among)):
            if self.steps <= 0:
                break
            if not (earlier and row < earlier.row):
                self.steps -= 1
                if (after := draft.fork()).move(unit, row) and (found := self.place(after, index + 1)):
                    return found
        return None
