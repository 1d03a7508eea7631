from enum import Flag, auto
from functools import cached_property

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.rules.request import Request


class Guarantee(Flag):
    """A rule declares these so that the engine may take a shortcut. Declaring nothing is always safe."""

    NONE = 0
    PER_HOST = auto()  # its result for a host follows from the request and that host's facts and totals
    MONOTONIC = auto()  # a host that fails never passes by becoming fuller
    STEADY = auto()  # its result for a host depends on neither the request nor the time
    ALL = PER_HOST | MONOTONIC | STEADY


class Rule:
    """`settings` holds every section of the config, and `options` is its [filter_scheduler]."""

    guaranteed = Guarantee.NONE
    _name = ""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.options = settings.filter_scheduler

    @cached_property
    def name(self) -> str:
        return self._name or type(self).__name__

    def guarantees(self, request: Request) -> Guarantee:
        """Return what holds for this request. Most rules just set `guaranteed`."""
        return self.guaranteed
