"""A bounded search finds one provider for each of several needs that compete for them.

Providers are numbers here, and a set of them is an integer with those bits set.
"""

from collections.abc import Hashable, Iterator, Sequence
from functools import reduce
from itertools import groupby
from operator import itemgetter, or_
from typing import NamedTuple

_LARGEST_SUMMED = 4096  # for amounts up to this, the search works out which sums they can make

Room = dict[str, dict[int, int]]  # by class and provider: the most that one instance may take


class Need(NamedTuple):
    """One provider must supply a need, which is a numbered group or one class of the unnumbered group."""

    suffix: str
    resources: tuple[tuple[str, int], ...]
    able: int  # the providers that could supply it if nothing else were asked


class Rules(NamedTuple):
    isolate: bool
    same_subtree: Sequence[Sequence[str]]
    required: frozenset[str]  # of the unnumbered group's providers between them
    traits: Sequence[frozenset[str]]  # by provider
    parents: Sequence[int | None]  # by provider; read only for same_subtree


class OutOfSteps(Exception):
    pass


def members(providers: int) -> Iterator[int]:
    while providers:
        lowest = providers & -providers
        yield lowest.bit_length() - 1
        providers ^= lowest


def _overflows(falling_amounts: Sequence[int], rooms: Sequence[int]) -> bool:
    """Return whether the largest few amounts are too many for the rooms, by their number or by their sum."""
    total, sums, is_small = 0, 1, falling_amounts[0] <= _LARGEST_SUMMED  # bit N of `sums`: some add up to N
    for count, amount in enumerate(falling_amounts, 1):
        total, sums = total + amount, sums | sums << amount if is_small else 0
        if count == len(falling_amounts) or falling_amounts[count] < amount:
            if is_small:
                usable = [(sums & (2 << min(room, total)) - 1).bit_length() - 1 for room in rooms]
            else:
                usable = [room for room in rooms if room >= amount]
            if total > sum(usable) or count > sum(room // amount for room in usable):
                return True
    return False


class _State(NamedTuple):
    chosen: tuple[int, ...]
    room: Room
    isolated: int  # the providers that no further numbered group may have
    missing: frozenset[str]  # the required traits that no provider has brought yet


class Search:
    """The search goes depth first, lowest provider first, and skips states that mirror a failed one."""

    def __init__(self, room: Room, rules: Rules, max_steps: int) -> None:
        self._room, self._rules, self._steps_left = room, rules, max_steps
        self._children: dict[int | None, list[int]] = {}
        self._subtree = [0] * len(rules.parents)
        for provider, parent in enumerate(rules.parents):
            self._children.setdefault(parent, []).append(provider)
            above: int | None = provider
            while above is not None:
                self._subtree[above] |= 1 << provider
                above = rules.parents[above]
        self._leaves_first = sorted(range(len(rules.parents)), key=self._subtree.__getitem__)
        self._branch_numbers: dict[Hashable, int] = {}

    def choose(self, needs: Sequence[Need]) -> tuple[int, ...] | None:
        """Return a provider for each need, or None if there is no way. Unnumbered needs must come first."""
        position = {need.suffix: index for index, need in enumerate(needs)}
        together = [
            sorted(position[suffix] for suffix in suffixes)
            for suffixes in self._rules.same_subtree
            if suffixes[0] in position
        ]
        start = _State((), self._room, 0, self._rules.required if "" in position else frozenset())
        path = [(start, self._next_states(start, needs, together))]
        failed: dict[int, set[Hashable]] = {}  # by depth
        while path:
            if (state := next(path[-1][1], None)) is None:
                dead_end, _ = path.pop()
                if not failed and self._too_many(needs, start):
                    return None
                failed.setdefault(len(path), set()).add(self._outline(dead_end, needs, together))
            elif len(path) == len(needs):
                return state.chosen
            elif len(path) not in failed or self._outline(state, needs, together) not in failed[len(path)]:
                is_hopeless = failed and self._too_many(needs, state)
                path.append((state, iter(()) if is_hopeless else self._next_states(state, needs, together)))
        return None

    def _next_states(
        self, state: _State, needs: Sequence[Need], together: Sequence[Sequence[int]]
    ) -> Iterator[_State]:
        depth = len(state.chosen)
        need = needs[depth]
        last_unnumbered = not need.suffix and (depth + 1 == len(needs) or needs[depth + 1].suffix)
        for provider in members(self._still_able(need, state)):
            self._steps_left -= 1
            if self._steps_left < 0:
                raise OutOfSteps
            missing = state.missing if need.suffix else state.missing - self._rules.traits[provider]
            if missing and last_unnumbered:
                continue
            room = dict(state.room)
            for name, amount in need.resources:
                room[name] = {**room[name], provider: room[name][provider] - amount}
            isolated = state.isolated | (1 << provider if need.suffix and self._rules.isolate else 0)
            after = _State((*state.chosen, provider), room, isolated, missing)
            if all(self._may_share_a_subtree(each, after, needs) for each in together if depth in each):
                yield after

    def _still_able(self, need: Need, state: _State) -> int:
        able = need.able & ~state.isolated
        for name, amount in need.resources:
            if (room := state.room[name]) is not self._room[name]:
                for provider in state.chosen:
                    if room.get(provider, 0) < amount:
                        able &= ~(1 << provider)
        return able

    def _may_share_a_subtree(self, positions: Sequence[int], state: _State, needs: Sequence[Need]) -> bool:
        """Return False only if there is no hope. The answer is exact once each need has its provider."""
        depth = len(state.chosen)
        options = {
            1 << state.chosen[index] if index < depth else self._still_able(needs[index], state)
            for index in positions
        }
        return any(
            all(each & self._subtree[top] for each in options) for tops in options for top in members(tops)
        )

    def _too_many(self, needs: Sequence[Need], state: _State) -> bool:
        """Return whether counting shows that some providers cannot hold the needs that only they can."""
        rest = needs[len(state.chosen) :]
        for providers in {reduce(or_, (need.able for need in rest)), *(need.able for need in rest)}:
            confined = [need for need in rest if not need.able & ~providers]
            if self._rules.isolate and sum(bool(need.suffix) for need in confined) > providers.bit_count():
                return True
            asked = sorted((each for need in confined for each in need.resources), reverse=True)
            for name, amounts in groupby(asked, itemgetter(0)):
                rooms = [
                    room for each, room in state.room[name].items() if providers >> each & 1 and room > 0
                ]
                if _overflows([amount for _, amount in amounts], rooms):
                    return True
        return False

    def _outline(self, state: _State, needs: Sequence[Need], together: Sequence[Sequence[int]]) -> Hashable:
        """Return all that decides the rest of the search, less which provider is which."""
        depth = len(state.chosen)
        rest = needs[depth:]
        wanted: dict[str, int] = {}
        for need in rest:
            for name, amount in need.resources:
                wanted[name] = wanted.get(name, 0) + amount
        options = [self._still_able(need, state) for need in dict.fromkeys(rest)]
        unfinished = [
            {state.chosen[index] for index in positions if index < depth}
            for positions in together
            if positions[-1] >= depth
        ]

        def own(provider: int) -> tuple[object, ...]:
            serves = tuple([each >> provider & 1 for each in options])
            if not any(serves):
                return ()
            room = tuple([min(state.room[name].get(provider, 0), most) for name, most in wanted.items()])
            return serves, room, tuple(sorted(state.missing & self._rules.traits[provider]))

        if not unfinished:
            return state.missing, tuple(sorted(map(own, range(len(self._rules.traits)))))

        # Like branches get the same number, from the leaves up, so no outline is nested.
        branches: dict[int, int] = {}
        for provider in self._leaves_first:
            below = tuple(sorted(branches[child] for child in self._children.get(provider, ())))
            branch = (own(provider), tuple([provider in each for each in unfinished]), below)
            branches[provider] = self._branch_numbers.setdefault(branch, len(self._branch_numbers))
        return state.missing, tuple(sorted(branches[top] for top in self._children[None]))
