"""Every state that the ledger went through, rebuilt from a history's steps."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field

from tools.fault_run.history import POOLS, Totals

SLACK = 0.005  # Redis's times are rounded to the millisecond
NOTHING = (0,) * len(POOLS)
_ABSENT = Totals(up=False, used=NOTHING)


@dataclass(frozen=True)
class State:
    claims: dict = field(default_factory=dict)
    listed: dict = field(default_factory=dict)
    totals: dict = field(default_factory=dict)

    def after(self, step):
        base = self if step.unseen_since is None else State()
        return State(
            {name: claim for name, claim in {**base.claims, **step.claims}.items() if claim},
            {**base.listed, **step.listed},
            {**base.totals, **step.totals},
        )

    def with_claims(self, claims):
        return State(claims, self.listed, self.totals)

    def without_claims_of(self, instances):
        return self.with_claims({name: each for name, each in self.claims.items() if name not in instances})

    def is_up(self, node):
        return self.totals.get(node, _ABSENT).up

    def listed_on(self, node):
        return self.listed.get(node, {})

    def holds(self, instance, node):
        claim = self.claims.get(instance)
        return instance in self.listed_on(node) or (claim is not None and claim.node == node)

    def listed_size(self, instance, node):
        holding = self.listed_on(node).get(instance)
        return holding.size if holding else NOTHING

    def used(self, node):
        """Counted afresh: for each instance and pool, the larger of its report and its claim."""
        sizes = {name: holding.size for name, holding in self.listed_on(node).items()}
        for name, claim in self.claims.items():
            if claim.node == node:
                sizes[name] = tuple(map(max, claim.holding.size, sizes.get(name, NOTHING)))
        return tuple(map(sum, zip(NOTHING, *sizes.values(), strict=True)))

    def members(self, group, without):
        """For each node that has some, how many of the group's instances it holds."""
        places = {(each.node, name) for name, each in self.claims.items() if each.holding.group == group}
        for node, listed in self.listed.items():
            places.update((node, name) for name, holding in listed.items() if holding.group == group)
        counts = {}
        for node, name in places:
            if name != without:
                counts[node] = counts.get(node, 0) + 1
        return counts


class Timeline:
    def __init__(self, steps):
        self._steps, self._times = steps, [step.at for step in steps]
        self._states = [State()]
        for step in steps:
            self._states.append(self._states[-1].after(step))
        self._gaps = [(step.unseen_since, step.at) for step in steps if step.unseen_since is not None]

    def __iter__(self):
        """Each step, between the states before and after it."""
        return zip(self._states, self._steps, self._states[1:], strict=False)

    @property
    def last(self):
        return self._states[-1]

    @property
    def last_seen_at(self):
        return self._times[-1]

    def during(self, record):
        """The states that a call or a report can have met, or None if some may have gone unseen."""
        start, end = record.start - SLACK, record.end + SLACK
        if any(since <= end and start <= until for since, until in self._gaps):
            return None
        return self._states[bisect_left(self._times, start) : bisect_right(self._times, end) + 1]
