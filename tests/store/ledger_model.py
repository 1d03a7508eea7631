"""The ledger's rules in plain Python. It shares no code with the product, and never chooses a node."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import NamedTuple


class Size(NamedTuple):
    vcpus: int
    ram_gb: int


class Group(NamedTuple):
    name: str
    most: int | None  # on one host; None means affinity
    in_rack: int | None = None  # the most in one


class Holding(NamedTuple):
    size: Size
    group: Group | None


@dataclass(frozen=True)
class Request:
    instances: tuple[str, ...]
    holding: Holding
    ignored_host: str | None = None
    listed: tuple[str, ...] = ()  # members that the request names
    group_hosts: tuple[str, ...] = ()
    tenant: str | None = None
    request_id: str | None = None

    @property
    def arguments(self):
        return replace(self, request_id=None)


@dataclass
class Claim:
    node: str
    holding: Holding
    arguments: Request | None  # None when `claim` made it
    askers: set[Request] = field(default_factory=set)


class LedgerModel:
    def __init__(self, hosts, capacity):
        self.hosts, self.capacity = hosts, capacity
        self.reported = {node: {} for node in hosts}
        self.claims = {}
        self.down = set()
        self.racks, self.owners = {}, {}  # by host
        self._forgotten = set()
        self._arrivals = []  # each an instance and a node that reports it, the latest first
        self._confirmed = {}  # by request and instance: True, or False when the claim was replaced

    def used(self, node, without=None):
        sizes = [self._held(name, node) for name in {*self.reported[node], *self.claims} - {without}]
        return Size(sum(size.vcpus for size in sizes), sum(size.ram_gb for size in sizes))

    def runs_on(self, name):
        return {node for node, listed in self.reported.items() if name in listed}

    def allows(self, request, name, node):
        return (
            node not in self.down
            and self.hosts[node] != request.ignored_host
            and self.owners.get(self.hosts[node], request.tenant) == request.tenant
            and self._has_room(name, node, request.holding.size)
            and self._keeps_policy(request, name, self.hosts[node])
        )

    def keeps(self, request, name):
        """The nodes that a repeat may name: empty if it is superseded, None if it is to be placed."""
        if self.renews(request, name):
            return {self.claims[name].node}
        if (request, name) in self._confirmed:
            return self.runs_on(name) if self._confirmed[request, name] else set()
        return None

    def renews(self, request, name):
        claim = self.claims.get(name)
        return bool(claim) and claim.arguments == request.arguments and claim.node not in self.down

    def after(self, request, nodes):
        """The ledger once the instances have these nodes, or None if that breaks a rule."""
        trial = self._without_replaced_claims(request)
        for name, node in zip(request.instances, nodes, strict=True):
            if (kept := self.keeps(request, name)) is not None:
                if node not in kept:
                    return None
                if self.renews(request, name):
                    trial.claims[name].askers.add(request)
            elif trial.allows(request, name, node):
                trial.claims[name] = Claim(node, request.holding, request.arguments, {request})
            else:
                return None
        return trial

    def may_run_out(self, request):
        """Whether placing the instances one after another can leave one of them with no node."""
        names = [name for name in request.instances if self.keeps(request, name) is None]
        return self._without_replaced_claims(request)._has_dead_end(request, names)

    def claim(self, request, node):
        (name,) = request.instances
        old = self.claims.get(name)
        if old and (old.node, old.holding) == (node, request.holding) and node not in self.down:
            return True
        trial = deepcopy(self)
        trial.drop(name)
        if not trial.allows(request, name, node):
            return False
        self._end(name, confirmed=False)
        self.claims[name] = Claim(node, request.holding, None)
        return True

    def drop(self, name):
        """A release, or the end of a lease."""
        return self.claims.pop(name, None) is not None

    def forget(self, name, node):
        self.reported[node].pop(name, None)
        self._forgotten.add((name, node))
        self._arrivals = [each for each in self._arrivals if each != (name, node)]
        if name in self.claims and self.claims[name].node == node:
            self.drop(name)

    def report(self, node, instances):
        before, self.reported[node] = self.reported[node], dict(instances)
        self.down.discard(node)
        kept = [(name, on) for name, on in self._arrivals if name in self.reported[on]]
        new = [(name, node) for name in instances if name not in before]
        marked = {each for each in new if each in self._forgotten and self.runs_on(each[0]) - {node}}
        self._forgotten -= marked
        old = [(name, on) for name, on in marked if name not in self.claims or self.claims[name].node != on]
        self._arrivals = [each for each in new if each not in old] + kept + old
        for name, holding in instances.items():
            claim = self.claims.get(name)
            if claim and claim.node == node and (name not in before or holding.size == claim.holding.size):
                self._end(name, confirmed=True)

    def _end(self, name, confirmed, but=None):
        if claim := self.claims.pop(name, None):
            self._confirmed.update({(asker, name): confirmed for asker in claim.askers - {but}})

    def _without_replaced_claims(self, request):
        trial = deepcopy(self)
        for name in request.instances:
            if self.keeps(request, name) is None:
                trial._end(name, confirmed=False, but=request)
        return trial

    def _has_dead_end(self, request, names):
        if not names:
            return False
        name, *rest = names
        nodes = [node for node in self.hosts if self.allows(request, name, node)]
        for node in nodes:
            self.claims[name] = Claim(node, request.holding, None)
            if self._has_dead_end(request, rest):
                return True
            del self.claims[name]
        return not nodes

    def _held(self, name, node):
        """In each pool, the larger of what is reported and what is claimed."""
        sizes = [Size(0, 0)]
        if name in self.reported[node]:
            sizes.append(self.reported[node][name].size)
        if name in self.claims and self.claims[name].node == node:
            sizes.append(self.claims[name].holding.size)
        return Size(*map(max, zip(*sizes, strict=True)))

    def _has_room(self, name, node, size):
        running = self.reported[node][name].size if name in self.reported[node] else Size(0, 0)
        pools = zip(self.used(node, without=name), running, size, self.capacity, strict=True)
        # Asking for no more than it has is fine, even on a node that reports more than its capacity.
        return all(asks <= has or others + asks <= limit for others, has, asks, limit in pools)

    def _keeps_policy(self, request, name, host):
        if not (group := request.holding.group):
            return True
        others = set(request.listed)
        others.update(each for each, claim in self.claims.items() if claim.holding.group == group)
        for listed in self.reported.values():
            others.update(each for each, holding in listed.items() if holding.group == group)
        others.discard(name)
        if not group.most:
            return self._joins_the_others(request, name, host, others)
        # Staying makes a broken group no worse.
        own, rack = self._hosts_of(name), self.racks.get(host)
        if host not in own and sum(host in self._hosts_of(each) for each in others) >= group.most:
            return False
        if not group.in_rack or rack in map(self.racks.get, own):
            return True
        return sum(rack in map(self.racks.get, self._hosts_of(each)) for each in others) < group.in_rack

    def _joins_the_others(self, request, name, host, others):
        """Each member is bound for the last place that it was given. One that exists may leave the dead."""
        ignored = self.down if self.runs_on(name) else set()
        bound_for = ([node for node in self._nodes_of(each) if node not in ignored][:1] for each in others)
        allowed = {self.hosts[node] for nodes in bound_for for node in nodes}
        listed = set(request.listed) - {name}
        if not (listed and all(map(self._nodes_of, listed))):
            known = {each for member in others for each in self._hosts_of(member)}
            living = {self.hosts[node] for node in self.hosts.keys() - ignored}
            allowed |= (set(request.group_hosts) - known) & living
        return not allowed or host in allowed or [host] == self._hosts_of(name)[:1]

    def _nodes_of(self, name):
        nodes = [node for each, node in self._arrivals if each == name]
        nodes = [node for node in nodes if node not in self.down] or nodes
        return [self.claims[name].node, *nodes] if name in self.claims else nodes

    def _hosts_of(self, name):
        return [self.hosts[node] for node in self._nodes_of(name)]
