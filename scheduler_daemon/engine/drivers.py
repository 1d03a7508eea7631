from abc import ABC, abstractmethod

from scheduler_daemon.engine.shortlist import Shortlist
from scheduler_daemon.fleet.column_cache import Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee, Rule


class Driver(Rule, ABC):
    """A driver ranks the hosts that have room and break no hard rule, so it cannot overbook."""

    @abstractmethod
    def rank(self, hosts: Shortlist) -> None:
        """Narrow and score the list. Called for each instance; the highest total wins."""


class FilterScheduler(Driver):
    guaranteed = Guarantee.ALL

    def rank(self, hosts: Shortlist) -> None:
        hosts.apply_filters()
        hosts.apply_weighers()


class RandomScheduler(Driver):
    """Choose any host that passes the filters, with equal chances."""

    def rank(self, hosts: Shortlist) -> None:
        hosts.apply_filters()
        hosts.add_score(self.name, hosts.random.random(len(hosts)))


class HostManager(Rule):
    """A host manager decides what the driver, filters and weighers see. Hard rules see the truth."""

    guaranteed = Guarantee.ALL

    def visible(self, fleet: Fleet, request: Request) -> Mask | None:
        """Return True for each host to offer, or None to offer all."""
        return None

    def view(self, fleet: Fleet, request: Request) -> Fleet:
        """Return the fleet as it is, or one made by `fleet.replace`."""
        return fleet
