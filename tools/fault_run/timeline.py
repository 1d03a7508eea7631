"""Every state that the ledger went through, rebuilt from a history's steps."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace

from tools.fault_run.history import POOLS, Totals

SLACK = 0.005  # Redis's times are rounded to the millisecond
NOTHING = (0,) * len(POOLS)
_ABSENT = Totals(up=False, used=NOTHING)


def _updated(table, changes):
    """A long run has many states, so they share the tables that a step leaves alone."""
    return (
        {key: value for key, value in {**table, **changes}.items() if value is not None} if changes else table
    )


@dataclass(frozen=True, slots=True)
class State:
    claims: dict = field(default_factory=dict)
    listed: dict = field(default_factory=dict)
    totals: dict = field(default_factory=dict)
    aggregates: dict = field(default_factory=dict)
    arrivals: dict = field(default_factory=dict)  # by node and instance, the step that first listed it there

    def after(self, step, number):
        base = self if step.unseen_since is None else State()
        number *= step.unseen_since is None  # what came in a break of the feed came in no known order
        arrivals = {
            node: {name: base.arrivals.get(node, {}).get(name, number) for name in listed}
            for node, listed in step.listed.items()
        }
        return State(
            {name: claim for name, claim in {**base.claims, **step.claims}.items() if claim},
            _updated(base.listed, step.listed),
            _updated(base.totals, step.totals),
            _updated(base.aggregates, step.aggregates),
            _updated(base.arrivals, arrivals),
        )

    def with_claims(self, claims):
        return replace(self, claims=claims)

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

    def value_of(self, node, key):
        """Such as its rack, or the tenant that it is kept for."""
        found = (each.metadata.get(key) for each in self.aggregates.values() if node in each.hosts)
        return next(filter(None, found), None)

    def members(self, group, without):
        names = {name for name, each in self.claims.items() if each.holding.group == group}
        for listed in self.listed.values():
            names.update(name for name, holding in listed.items() if holding.group == group)
        return names - {without}

    def reporters(self, instance):
        """The nodes that list it. Those that are up outrank those that are down."""
        nodes = {node for node, listed in self.listed.items() if instance in listed}
        return set(filter(self.is_up, nodes)) or nodes

    def places(self, instance):
        return self.reporters(instance) | ({self.claims[instance].node} if instance in self.claims else set())

    def destinations(self, instance, *, alive=False):
        """The last place that it was given; several, if a break of the feed hid which that is."""
        if (claim := self.claims.get(instance)) and (self.is_up(claim.node) or not alive):
            return {claim.node}
        came = {
            node: self.arrivals[node][instance]
            for node in self.reporters(instance)
            if self.is_up(node) or not alive
        }
        return {node for node in came if came[node] == max(came.values())}


class Timeline:
    def __init__(self, steps):
        self._steps, self._times = steps, [step.at for step in steps]
        self._states = [State()]
        for number, step in enumerate(steps, 1):
            self._states.append(self._states[-1].after(step, number))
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
