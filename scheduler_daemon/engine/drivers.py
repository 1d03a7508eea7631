"""How hosts are ranked, and what the rules see of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.shortlist import DriversShortlist, Shortlist
from scheduler_daemon.fit.request import Request, own_request
from scheduler_daemon.fit.rule import Rule
from scheduler_daemon.fleet.distinct import Mask
from scheduler_daemon.fleet.fleet import Fleet, own_fleet, with_columns_of


class Driver(Rule, ABC):
    """Ranks the hosts that have room and break no hard rule, so no driver can overbook."""

    @abstractmethod
    def rank(self, hosts: Shortlist) -> None:
        """Narrow and score the list. Called for each instance; the highest total wins."""


class FilterScheduler(Driver):
    def rank(self, hosts: Shortlist) -> None:
        hosts.apply_filters()
        hosts.apply_weighers()


class RandomScheduler(Driver):
    """Any host that passes the filters, with equal chances."""

    def rank(self, hosts: Shortlist) -> None:
        hosts.apply_filters()
        hosts.add_score(self.name, hosts.random.random(len(hosts)))


class HostManager(Rule):
    """Decides what the driver, the enabled filters and the weighers see. Hard rules see the truth."""

    def visible(self, fleet: Fleet, request: Request) -> Mask | None:
        """True for each host to offer; None offers all."""
        return None

    def view(self, fleet: Fleet, request: Request) -> Fleet:
        """The fleet as it is, or one made by `fleet.replace`."""
        return fleet


class IsolatedDriver(Driver):
    """Runs a plugin on copies of its own."""

    def __init__(self, settings: Settings, plugin: Driver, name: str) -> None:
        super().__init__(settings)
        self._plugin, self._name = plugin, name

    @property
    def name(self) -> str:
        return self._name

    def rank(self, hosts: Shortlist) -> None:
        rank: Callable[[Shortlist], object] = self._plugin.rank
        if rank(DriversShortlist(hosts, self)) is not None:
            raise TypeError("rank must return nothing; give its order to add_score")


class IsolatedHostManager(HostManager):
    """Runs a plugin on copies of its own."""

    def __init__(self, settings: Settings, plugin: HostManager, name: str) -> None:
        super().__init__(settings)
        self._plugin, self._name = plugin, name

    @property
    def name(self) -> str:
        return self._name

    def visible(self, fleet: Fleet, request: Request) -> Mask | None:
        return self._plugin.visible(own_fleet(fleet, self), own_request(request, self))

    def view(self, fleet: Fleet, request: Request) -> Fleet:
        return with_columns_of(self._plugin.view(own_fleet(fleet, self), own_request(request, self)), fleet)
