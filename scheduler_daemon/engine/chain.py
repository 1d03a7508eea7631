"""One pass of a policy's rules over the fleet, for one instance."""

from collections.abc import Collection

import numpy as np

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.blame import blaming
from scheduler_daemon.engine.drivers import HostManager
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.shortlist import Funnel, Shortlist, keep_all
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.request import Request
from scheduler_daemon.fleet.distinct import Mask
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.fleet.table import FleetTable


def rank_hosts(
    policy: Policy,
    table: FleetTable,
    request: Request,
    funnel: Funnel,
    random: np.random.Generator,
    *,
    weigh: bool = True,
    refused: Collection[str] = (),
    fewest: int | None = None,
) -> tuple[Fleet, Shortlist]:
    """The fleet as it truly is, and the hosts that are left with their scores.

    With `fewest`, the list may hold only the best of them.
    """
    if not policy.is_plain or request.spec.is_rebuild:
        fewest = None
    truth, forced = Fleet(table, policy.ratio_keys), request.spec.skips_filters
    filters, weighers = [] if forced else policy.filters, policy.weighers if weigh else []
    hosts = Shortlist(truth, request, random, funnel, filters, weighers, fewest)
    keep_all(hosts, policy.hard_rules)
    if refused:
        hosts.keep(_PlacementRefusals(policy.settings, refused))
    if policy.holds_group_policy(request.spec):
        keep_all(hosts, policy.group_rules)
    if type(manager := policy.host_manager) is not HostManager:
        hosts.keep(_Visible(manager))
        with blaming(manager.name):
            hosts.fleet = manager.view(truth, request)
    with blaming(policy.driver.name):
        policy.driver.rank(hosts)
    return truth, hosts


class _Visible(Filter):
    RUN_ON_REBUILD = True

    def __init__(self, manager: HostManager) -> None:
        super().__init__(manager.settings)
        self._manager = manager

    @property
    def name(self) -> str:
        return self._manager.name

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        return self._manager.visible(fleet, request)

    def reason(self, host: HostState, request: Request) -> str:
        return "is not offered by the host manager"

    def cause(self, request: Request) -> str:
        return f"not offered by {self.name}"


class _PlacementRefusals(Filter):
    name = "Placement"

    def __init__(self, settings: Settings, nodes: Collection[str]) -> None:
        super().__init__(settings)
        self._nodes = nodes

    def passes(self, fleet: Fleet, request: Request) -> Mask:
        return ~fleet.is_node(self._nodes)

    def cause(self, request: Request) -> str:
        return "refused by Placement"
