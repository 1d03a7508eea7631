"""To make way is to move some instances off a node, so that another fits there."""

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from scheduler_daemon.analysis.moves.draft import Draft, Verdict
from scheduler_daemon.analysis.moves.units import Unit
from scheduler_daemon.filters.hints import DifferentHostFilter
from scheduler_daemon.filters.resources import CapacityFilter
from scheduler_daemon.fit.assignment import provided
from scheduler_daemon.fleet.column_cache import Mask

_MOST_SETS = 200  # of one size, on one node
_LARGEST_SET = 64
_TARGETS_TRIED = 3
_TRIES_IN_A_CHAIN = 5

Cost = Callable[[int, Mapping[str, int]], tuple[float, ...]]  # of so many instances with such resources


def by_count(count: int, resources: Mapping[str, int]) -> tuple[float, ...]:
    return count, resources.get("MEMORY_MB", 0)


def by_memory(count: int, resources: Mapping[str, int]) -> tuple[float, ...]:
    return resources.get("MEMORY_MB", 0), count


class Newcomer(NamedTuple):
    """This is the instance or the unit that wants room."""

    resources: Mapping[str, int]
    judge: Callable[[Draft], Verdict]
    fits: Callable[[Draft, int], bool]  # on this row

    @classmethod
    def of(cls, unit: Unit, among: Mask) -> "Newcomer":
        return cls(
            unit.resources,
            lambda draft: next(draft.verdicts(unit, among)),
            lambda draft, row: bool(draft.claims_for(unit, row)),
        )


@dataclass(frozen=True)
class Tactic:
    cost: Cost = by_count
    tight_in: Collection[str] = ()  # the classes by which a target is the tightest; default: the unit's
    chains: bool = False  # whether others may in turn make way for one that makes way
    tries: int = 300  # sets that the rules may refuse
    nodes: int = 20_000  # to look at


def could_ever_take(verdict: Verdict, among: Mask) -> Mask:
    """Return the nodes that pass the rules on which no other instance has a bearing."""
    for step in verdict.funnel.steps.values():
        if (
            step.passes is not None
            and step.rule.run_filter_once_per_request
            and not isinstance(step.rule, DifferentHostFilter)
        ):
            among = among & step.passes
    return among


class WayMaker:
    """This tries sets of units in rising order of cost, and looks at a node only when its turn comes."""

    def __init__(self, draft: Draft, newcomer: Newcomer, among: Mask, tactic: Tactic) -> None:
        self._draft, self._newcomer, self._among, self._tactic = draft, newcomer, among, tactic
        self._tries, self._nodes, self._order = tactic.tries, tactic.nodes, itertools.count()
        self._heap: list[tuple[tuple[float, ...], int, int, object, int | list[Unit]]] = []
        self._targets: dict[Hashable, Mask] = {}
        fleet, verdict = draft.fleet, newcomer.judge(draft)
        self._classes = [
            name for name in newcomer.resources if provided(fleet, name) is None and name != "PCPU"
        ]
        self._rows, self._only_lacks_room = could_ever_take(verdict, among), among
        for name in self._classes:
            self._rows = self._rows & (fleet.pool(name).limit >= newcomer.resources[name])
        for step in verdict.funnel.steps.values():
            if step.passes is not None and not isinstance(step.rule, CapacityFilter):
                self._only_lacks_room = self._only_lacks_room & step.passes
        self.look_again(self._rows.nonzero()[0].tolist())

    def look_again(self, rows: Collection[int]) -> None:
        """Take note that these nodes have changed."""
        self._targets.clear()
        for row in rows:
            if self._rows[row]:
                self._push(row, self._tactic.cost(1, self._need(row)), 1)

    def make_way(self, most: int) -> int | None:
        """Move up to `most` instances in the draft, and return the row on which the newcomer then fits."""
        while self._heap and self._tries > 0:
            _, _, row, record, item = heapq.heappop(self._heap)
            if record is not self._draft.view.records[row]:
                continue
            if isinstance(item, int):
                if item == 1:  # the first look at this node
                    self._nodes -= 1
                if item <= most and self._nodes >= 0:
                    self._expand(row, item)
            elif _count(item) <= most and (trial := self._try(row, item, most)):
                self._draft.adopt(trial)
                return row
        return None

    def _push(self, row: int, cost: tuple[float, ...], item: int | list[Unit]) -> None:
        """An item is a set of units, or the size of the sets that are still to be listed."""
        heapq.heappush(self._heap, (cost, next(self._order), row, self._draft.view.records[row], item))

    def _need(self, row: int) -> dict[str, int]:
        fleet = self._draft.fleet
        lacking = {
            name: self._newcomer.resources[name] - fleet.pool(name).free.item(row) for name in self._classes
        }
        return {name: amount for name, amount in lacking.items() if amount > 0}

    def _expand(self, row: int, size: int) -> None:
        need, kinds = self._need(row), defaultdict[Hashable, list[Unit]](list)
        for unit in sorted(self._draft.movable_on(row), key=lambda each: each.size, reverse=True):
            kinds[unit.kind].append(unit)
        alike = [each for each in kinds.values() if self._tactic.chains or self._targets_of(each[0]).any()]
        units = [unit for each in alike for unit in each]
        if any(sum(each.resources.get(name, 0) for each in units) < amount for name, amount in need.items()):
            return
        stops_early = bool(need and self._only_lacks_room[row])  # more than enough would then be of no use
        for chosen in itertools.islice(_sets(alike, size, need, stops_early), _MOST_SETS):
            total = {
                name: sum(each.resources.get(name, 0) for each in chosen) for name in ("MEMORY_MB", "VCPU")
            }
            self._push(row, self._tactic.cost(_count(chosen), total), chosen)
        if size < min(len(units), _LARGEST_SET):
            least = max(need.get("MEMORY_MB", 0), (size + 1) * min(each.memory_mb for each in units))
            self._push(row, self._tactic.cost(size + 1, need | {"MEMORY_MB": least}), size + 1)

    def _targets_of(self, unit: Unit) -> Mask:
        """Return where units of this kind may go. That leaves out one unit's own host, so it is put back."""
        if unit.kind not in self._targets:
            targets, fleet = self._draft.targets(unit, self._among), self._draft.fleet
            if self._among[unit.row] and all(
                fleet.pool(name).free[unit.row] >= each for name, each in unit.resources.items()
            ):
                targets = targets | fleet.mask_of([unit.row])
            self._targets[unit.kind] = targets
        return self._targets[unit.kind]

    def _try(self, row: int, units: list[Unit], most: int) -> Draft | None:
        if not (self._tactic.chains or all(self._targets_of(each).any() for each in units)):
            return None
        self._tries -= 1
        trial, elsewhere = self._draft.fork(), self._among & ~self._draft.fleet.mask_of([row])
        spare = most - _count(units)
        for unit in units:
            targets = trial.tightest(unit, trial.targets(unit, elsewhere), self._tactic.tight_in)
            if not any(trial.move(unit, each) for each in targets[:_TARGETS_TRIED]):
                if not (self._tactic.chains and spare):
                    return None
                before, tactic = (
                    trial.moved_instances,
                    Tactic(self._tactic.cost, tries=_TRIES_IN_A_CHAIN, nodes=self._tactic.nodes),
                )
                target = WayMaker(trial, Newcomer.of(unit, elsewhere), elsewhere, tactic).make_way(spare)
                spare -= trial.moved_instances - before
                if target is None or not trial.move(unit, target):
                    return None
        return trial if self._newcomer.fits(trial, row) else None


def _count(units: list[Unit]) -> int:
    return sum(len(each.instances) for each in units)


def _sets(
    alike: list[list[Unit]], size: int, need: Mapping[str, int], stops_early: bool
) -> Iterator[list[Unit]]:
    """Yield each choice of `size` units that frees what is needed, counting units of one kind as the same."""
    lacking = [name for name, amount in need.items() if amount > 0]
    if not size or not alike or (stops_early and not lacking):
        yield from [[]] if not (size or lacking) else []
        return
    if size > sum(map(len, alike)) or any(
        size * max(each[0].resources.get(name, 0) for each in alike) < need[name] for name in lacking
    ):
        return
    for index in reversed(range(len(alike))):  # the smallest first, in case not all are listed
        first, *others = alike[index]
        rest = [others] * bool(others) + alike[index + 1 :]
        left = {name: amount - first.resources.get(name, 0) for name, amount in need.items()}
        yield from ([first, *each] for each in _sets(rest, size - 1, left, stops_early))
