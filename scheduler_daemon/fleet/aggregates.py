import math
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property

from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.topology import Provider


class Membership:
    """Hosts that are in the same aggregates share one of these."""

    def __init__(self, aggregates: Iterable[Aggregate]) -> None:
        self.aggregates = tuple(aggregates)
        self.uuids = frozenset(aggregate.uuid for aggregate in self.aggregates)
        zones = ",".join(self.whole_values("availability_zone")).split(",")
        self._named_zones = frozenset(map(str.strip, zones)) - {""}

    @cached_property
    def metadata(self) -> Mapping[str, frozenset[str]]:
        """This holds each key's values in all the aggregates, split at commas."""
        values: dict[str, set[str]] = {}
        for aggregate in self.aggregates:
            for key, value in aggregate.metadata.items():
                values.setdefault(key, set()).update(part.strip() for part in value.split(","))
        return {key: frozenset(parts) for key, parts in values.items()}

    @cached_property
    def providers(self) -> Mapping[str, Provider]:
        return {each.name: each for aggregate in self.aggregates for each in aggregate.providers}

    def whole_values(self, key: str) -> set[str]:
        return {aggregate.metadata[key] for aggregate in self.aggregates if key in aggregate.metadata}

    def smallest(self, key: str, cast: Callable[[str], float]) -> float:
        """Return the smallest number under `key`; NaN if there is none, or if any value is no number."""
        try:
            numbers = [float(cast(value)) for value in self.whole_values(key)]
        except (ValueError, OverflowError):
            return math.nan
        return min(numbers) if numbers and all(abs(number) <= 1e30 for number in numbers) else math.nan

    def zones(self, default: str) -> frozenset[str]:
        return self._named_zones or frozenset([default])

    def domains(self, key: str, default_zone: str) -> frozenset[str]:
        """Return the racks, zones or whatever else `key` names that these hosts are in."""
        return (
            self.zones(default_zone)
            if key == "availability_zone"
            else self.metadata.get(key, frozenset()) - {""}
        )
