from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.fields import canonical_json
from scheduler_daemon.model.node import Aggregate

# By a host or a shared provider: each zone or description that it has, and an aggregate that gives it.
_Values = dict[str, dict[str, str]]


def refuse_clashes(
    aggregates: Iterable[Aggregate], accepted: Iterable[Iterable[Aggregate]], host_of: Mapping[str, str]
) -> None:
    """Raise InvalidInput for a host in two zones, or a shared provider with two sizes.

    A clash that one of the `accepted` sets already has is let through, so that it can be restored and mended.
    `host_of` gives the host of each node, since an aggregate may list either name.
    """
    zones, providers = _values(aggregates, host_of)
    earlier = [_values(each, host_of) for each in accepted]
    for host, by_zone in zones.items():
        if len(by_zone) > 1 and not any(by_zone.keys() <= known[host].keys() for known, _ in earlier):
            (zone, first), (other_zone, second), *_ = by_zone.items()
            raise InvalidInput(
                f"{host!r} is in the zone {zone!r} through {first!r}, and cannot also be in {other_zone!r}"
                f" through {second!r}; take it out of one first"
            )
    for name, by_size in providers.items():
        if len(by_size) > 1 and not any(by_size.keys() <= known[name].keys() for _, known in earlier):
            first, second, *_ = by_size.values()
            raise InvalidInput(
                f"The shared provider {name!r} must be the same wherever it is listed,"
                f" but differs between {first!r} and {second!r}"
            )


def _values(aggregates: Iterable[Aggregate], host_of: Mapping[str, str]) -> tuple[_Values, _Values]:
    zones: _Values = defaultdict(dict)
    providers: _Values = defaultdict(dict)
    for aggregate in aggregates:
        if zone := aggregate.availability_zone:
            for member in aggregate.hosts:
                zones[host_of.get(member, member)].setdefault(zone, aggregate.name)
        for provider in aggregate.providers:
            providers[provider.name].setdefault(canonical_json(provider).decode(), aggregate.name)
    return zones, providers


def refuse_other_spellings(names: Iterable[str], hosts: Collection[str]) -> None:
    """Raise InvalidInput for a name that differs from a host's only in case or domain, and so misses it."""
    spellings = {spelling.lower(): host for host in hosts for spelling in (host.partition(".")[0], host)}
    for name in sorted({*names}.difference(hosts)):
        host = spellings.get(name.lower()) or spellings.get(name.lower().partition(".")[0], "")
        if host and (name.lower() == host.lower() or "." not in name or "." not in host):
            raise InvalidInput(f"The fleet has no host {name!r}; did you mean {host}?")
