"""A filter and a weigher in column form."""

from scheduler_daemon.api import Column, Filter, Fleet, HostState, Mask, Request, Weigher

HOTTEST = 35


class CoolHostsFilter(Filter):
    """Drop hosts whose inlet air is too hot. One without a sensor reads NaN, and stays."""

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return ~(fleet.metric("inlet.celsius") > HOTTEST)

    def reason(self, host: HostState, request: Request) -> str:
        return f"takes in air at {dict(host.metrics)['inlet.celsius']:g} °C"

    def cause(self, request: Request) -> str:
        return "too hot"


class PowerWeigher(Weigher):
    """Prefer hosts that draw little power."""

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        return -fleet.metric("power.watts")

    def multiplier(self, fleet: Fleet) -> Column | float:
        return fleet.aggregate_number("power_weight_multiplier", 5.0)
