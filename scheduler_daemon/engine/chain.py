from collections.abc import Collection

import numpy as np

from scheduler_daemon.engine.drivers import HostManager
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.engine.rule_errors import RuleErrors
from scheduler_daemon.engine.shortlist import FixedFilter, Funnel, Shortlist
from scheduler_daemon.filters.service import open_to_this_move
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.rules.request import Request, view_of

_UNSEEDED = np.random.default_rng()


def rank_hosts(
    policy: Policy,
    request: Request,
    funnel: Funnel,
    random: np.random.Generator = _UNSEEDED,
    *,
    weigh: bool = True,
    refused: Collection[str] = (),
    fewest: int | None = None,
) -> Shortlist:
    """Return the hosts that pass, with their scores. With `fewest`, it may hold only the best of them."""
    request.check_deadline()
    fleet = Fleet(view_of(request), policy.ratio_keys)
    filters, weighers = [] if request.spec.skips_filters else policy.filters, policy.weighers if weigh else []
    # Pruning knows only the hosts that are in service.
    can_prune = (
        policy.allows_pruning and not request.spec.is_rebuild and open_to_this_move(fleet, request) is None
    )
    hosts = Shortlist(fleet, request, random, funnel, filters, weighers, fewest if can_prune else None)
    hosts.keep(*policy.hard_rules)
    if refused:
        hosts.keep(FixedFilter("Placement", ~fleet.is_node(refused), "refused by Placement"))
    if policy.holds_group_policy(request.spec):
        hosts.keep(*policy.group_rules)
    if type(manager := policy.host_manager) is not HostManager:
        with RuleErrors(manager.name):
            cause, reason = f"not offered by {manager.name}", "is not offered by the host manager"
            hosts.keep(FixedFilter(manager.name, manager.visible(fleet, request), cause, reason))
            hosts.fleet = manager.view(fleet, request)
    with RuleErrors(policy.driver.name):
        policy.driver.rank(hosts)
    return hosts
