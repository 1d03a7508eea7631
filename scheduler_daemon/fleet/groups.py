from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import HardPolicy
from scheduler_daemon.model.snapshot import FleetSnapshot


class Occupancy:
    def __init__(self, snapshot: FleetSnapshot) -> None:
        self._members: dict[str, set[str]] = defaultdict(set)
        self._on_up: dict[str, set[str]] = defaultdict(set)
        self._on_down: dict[str, set[str]] = defaultdict(set)
        self._claimed: dict[str, set[str]] = defaultdict(set)
        for entry in snapshot.nodes:
            reported = self._on_down if entry.down or entry.forced_down else self._on_up
            for places, instances in ((reported, entry.report.instances), (self._claimed, entry.pending)):
                for instance in instances:
                    if instance.group:
                        self._members[instance.group].add(instance.uuid)
                        places[instance.uuid].add(entry.report.host)

    def add_claim(self, instance: Instance, host: str) -> None:
        self._members[instance.group or ""].add(instance.uuid)
        self._claimed[instance.uuid].add(host)

    def drop_claim(self, instance: Instance) -> None:
        del self._claimed[instance.uuid]
        if not (self._on_up[instance.uuid] or self._on_down[instance.uuid]):
            self._members[instance.group or ""].discard(instance.uuid)

    def hosts_by_member(self, group: str, *, include_dead_hosts: bool) -> list[set[str]]:
        dead = self._on_down if include_dead_hosts else {}
        found = (
            (self._on_up[uuid] or dead.get(uuid, set())) | self._claimed[uuid]
            for uuid in self._members[group]
        )
        return list(filter(None, found))


def violation(
    group: HardPolicy, occupancy: Occupancy, domains_of: Callable[[str, str], Iterable[str]]
) -> str | None:
    # An affinity group is evacuated one member at a time.
    members = occupancy.hosts_by_member(group.uuid, include_dead_hosts=group.policy != "affinity")
    counts = Counter(host for hosts in members for host in hosts)
    if key := group.rules.within:
        domains = [{domain for host in hosts for domain in domains_of(host, key)} for hosts in members]
        if domains and not set.intersection(*domains):
            found = {", ".join(sorted(each)) or f"no {key}" for each in domains}
            return f"affinity within one {key}, but its members are in {', '.join(sorted(found))}"
        return None
    if group.policy == "affinity":
        # A member that is moving is on two hosts, so one host in common is enough.
        if counts and max(counts.values()) < len(members):
            return f"affinity, but its members are on {', '.join(sorted(counts))}"
        return None
    limits = [("host", group.rules.max_server_per_host or 1, counts)]
    if key := group.rules.spread_by:
        domains = [{domain for host in hosts for domain in domains_of(host, key)} for hosts in members]
        limits.append(
            (key, group.rules.max_server_per_domain or 1, Counter(each for own in domains for each in own))
        )
    for kind, most, counted in limits:
        if crowded := [f"{count} on {place}" for place, count in sorted(counted.items()) if count > most]:
            return f"anti-affinity allows {most} on a {kind}, but it has {', '.join(crowded)}"
    return None
