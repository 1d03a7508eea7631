from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from scheduler_daemon.fleet.column_cache import Column
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee, Rule


class Weigher(Rule, ABC):
    """A weigher in column form gives a value to every host at once.

    Its values are scaled to run from 0 to 1 over the hosts that passed, and then multiplied. `minval` and
    `maxval` fix the ends of that scale; otherwise the lowest and the highest host do.
    """

    minval: float | None = None
    maxval: float | None = None

    @abstractmethod
    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        """Return a value for each host, the higher the better; None if all would be the same."""

    def multiplier(self, fleet: Fleet) -> Column | float:
        return 1.0


class TunableWeigher(Weigher):
    """The multiplier is an option, and an aggregate's metadata can override it under the same name."""

    multiplier_option: ClassVar[str]

    def multiplier(self, fleet: Fleet) -> Column | float:
        return fleet.aggregate_number(self.multiplier_option, getattr(self.options, self.multiplier_option))


class SteadyWeigher(TunableWeigher):
    """This weigher's value for a host follows from that host alone, whatever the request."""

    guaranteed = Guarantee.PER_HOST | Guarantee.STEADY


@dataclass
class WeighedHost:
    obj: HostState
    weight: float = 0.0


class BaseHostWeigher:
    """A weigher in Nova's form defines `_weigh_object` or `weigh_objects`."""

    minval: float | None = None
    maxval: float | None = None

    def _weigh_object(self, host_state: HostState, weight_properties: Any) -> float:
        raise NotImplementedError("define _weigh_object or weigh_objects")

    def weigh_objects(
        self, weighed_obj_list: list[WeighedHost], weight_properties: Any
    ) -> Iterable[float] | None:
        lowest = float("-inf") if self.minval is None else self.minval
        highest = float("inf") if self.maxval is None else self.maxval
        weights = (self._weigh_object(host.obj, weight_properties) for host in weighed_obj_list)
        return [min(max(weight, lowest), highest) for weight in weights]

    def weight_multiplier(self, host_state: HostState | None = None) -> float:
        """Override this, with or without `host_state`, or the still older `_weight_multiplier`."""
        return self._weight_multiplier()

    def _weight_multiplier(self) -> float:
        return 1.0
