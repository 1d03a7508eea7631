"""Of one node's preemptible instances, find the fewest and then the smallest that free enough."""

import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from operator import sub
from typing import NamedTuple

_MOST_SEARCHED = 64  # victims on one node; a larger set is only pared down


class Cost(NamedTuple):
    """Costs compare in this order."""

    victims: int = 0
    scarce: int = 0  # devices, and units of any class but the three below
    memory_mb: int = 0
    cpus: int = 0
    disk_gb: int = 0


class Candidate(NamedTuple):
    cost: Cost
    frees: tuple[int, ...]  # of each thing that the node lacks
    kind: Hashable  # candidates of one kind can stand in for each other
    uuid: str = ""


Victims = tuple[Candidate, ...]


def total_cost(victims: Iterable[Candidate]) -> Cost:
    return Cost(*map(sum, zip(*(each.cost for each in victims), strict=True)))


def frees_enough(victims: Sequence[Candidate], lacking: Sequence[int]) -> bool:
    return all(sum(each.frees[at] for each in victims) >= amount for at, amount in enumerate(lacking))


def cheapest(
    candidates: Sequence[Candidate],
    lacking: Sequence[int],
    steps: int,
    suffices: Callable[[Victims], bool] | None = None,
) -> Victims | None:
    """Return the cheapest set, of at least one, that frees what is lacking and that `suffices`.

    After so many `steps`, it settles for a set that has no victim to spare.
    """

    def works(victims: Victims) -> bool:
        return bool(victims) and frees_enough(victims, lacking) and (not suffices or suffices(victims))

    ordered = sorted(candidates, key=lambda each: (each.cost, each.frees), reverse=True)
    if not works(best := tuple(ordered)):
        return None
    # The largest go first, so that few are needed; then any that can be spared is.
    best = _pared(next(best[:count] for count in range(1, len(best) + 1) if works(best[:count])), works)
    search = _Search(ordered, steps)
    for count in range(1, min(len(best), _MOST_SEARCHED) + 1):
        for victims in sorted(search.sets_of(count, tuple(lacking)), key=total_cost):
            if total_cost(victims) >= total_cost(best):
                break
            if not suffices or suffices(victims):
                return victims if search.steps > 0 else _pared(victims, works)
    return best


def _pared(victims: Victims, works: Callable[[Victims], bool]) -> Victims:
    for victim in victims:
        if works(others := tuple(each for each in victims if each is not victim)):
            victims = others
    return victims


class _Search:
    def __init__(self, candidates: Sequence[Candidate], steps: int) -> None:
        self._candidates, self.steps = candidates, steps
        largest = itertools.accumulate(
            (each.frees for each in reversed(candidates)), lambda *pair: tuple(map(max, *pair))
        )
        self._largest_from = [*largest][::-1]

    def sets_of(self, count: int, lacking: tuple[int, ...], start: int = 0) -> Iterator[Victims]:
        """Yield every set of that many that frees what is lacking, but only one of sets that are alike."""
        kinds = set()
        for at in range(start, len(self._candidates) - count + 1):
            if self.steps <= 0 or any(
                count * most < amount for most, amount in zip(self._largest_from[at], lacking, strict=True)
            ):
                return
            if (first := self._candidates[at]).kind in kinds:
                continue
            kinds.add(first.kind)
            self.steps -= 1
            left = tuple(map(sub, lacking, first.frees))
            if count > 1:
                yield from ((first, *others) for others in self.sets_of(count - 1, left, at + 1))
            elif max(left, default=0) <= 0:
                yield (first,)
