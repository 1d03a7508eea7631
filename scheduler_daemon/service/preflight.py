import socket
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from scheduler_daemon.analysis.watched_flavors import watched_flavors
from scheduler_daemon.conf import settings as options
from scheduler_daemon.conf.config import Config, InvalidOptions, Overrides
from scheduler_daemon.conf.pairs import parse_address
from scheduler_daemon.engine.configured_policy import load_policy
from scheduler_daemon.engine.policy import InvalidPolicy, Policy
from scheduler_daemon.messaging.declarations import check_for_notifier, check_for_workers
from scheduler_daemon.messaging.notifications import are_sent
from scheduler_daemon.messaging.transport import broker_address, check_broker
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords
from scheduler_daemon.openstack.extra import require_extra
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.openstack.routed_networks import NeutronClient
from scheduler_daemon.service.log_setup import logging_warnings
from scheduler_daemon.service.role import PLAIN, Role
from scheduler_daemon.service.trial_start import library_errors
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import check_format
from scheduler_daemon.store.health import eviction_problem, store_warnings

_PLACEMENT_SECONDS = 10


class Review(NamedTuple):
    policy: Policy | None
    errors: list[str]
    warnings: list[str]


def review_config(
    files: Sequence[str | Path], dirs: list[str], overrides: Overrides | None = None, role: Role = PLAIN
) -> Review:
    """Return all that is wrong with a config, found without a server."""
    errors: list[str] = []
    try:
        config = Config(files, dirs, overrides)
    except InvalidOptions as error:
        config, errors = error.rest, error.problems
    config.make_global()
    policy = None
    try:
        policy = load_policy(config)
    except InvalidInput as error:
        errors += error.problems if isinstance(error, InvalidPolicy) else [str(error)]
        errors += [each for each in config.mistakes() if each not in errors]
    settings = config.settings
    for check in (
        lambda: Store(settings),
        lambda: settings.in_nova_cloud and PlacementClient(config),
        lambda: _check_routed_networks(config),
        lambda: _check_role(config, role),
        lambda: watched_flavors(settings),
        lambda: (broker_address(config), broker_address(config, for_notifications=True)),
        lambda: _check_bind(settings.monitoring.bind),
    ):
        try:
            check()
        except InvalidInput as error:
            errors.append(str(error))
    errors += [
        each for each in library_errors(config) if not each.endswith(tuple(map(mask_passwords, errors)))
    ]
    return Review(
        policy,
        errors,
        [
            *config.warnings(),
            *(policy.warnings if policy else ()),
            *logging_warnings(config),
            *role_warnings(config, role),
        ],
    )


def _check_routed_networks(config: Config) -> None:
    if config.settings.scheduler.query_placement_for_routed_network_aggregates:
        name = config.name_of("scheduler", "query_placement_for_routed_network_aggregates")
        if not config.settings.in_nova_cloud:
            raise InvalidInput(f"{name} is supported only in a Nova cloud, where Neutron can be asked")
        try:
            NeutronClient(config)
        except InvalidInput as error:
            raise InvalidInput(f"{name} needs Neutron: {error}") from None


def _check_bind(bind: str) -> None:
    """Try the address on any port, since a running daemon holds its own."""
    if not bind:
        return
    host, _ = parse_address("[monitoring] bind", bind)
    try:
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            probe.bind((host, 0))
    except (OSError, TypeError) as error:
        raise InvalidInput(
            f"[monitoring] bind: cannot listen on {bind}: {getattr(error, 'strerror', error)}"
        ) from None


def _check_role(config: Config, role: Role) -> None:
    """Raise unless the config suits the daemon's flags."""
    settings = config.settings
    if role.nova and not settings.in_nova_cloud:
        raise InvalidInput("[placement] auth_type is not set; give the nova.conf of a nova-scheduler")
    if role.nova or (role.shadow and settings.in_nova_cloud):
        require_extra()
        from scheduler_daemon.service.nova_duties import NovaDuties

        NovaDuties(config, writes=not role.shadow)


def role_warnings(config: Config, role: Role) -> list[str]:
    if not role.nova and config.settings.scheduler.discover_hosts_in_cells_interval >= 0:
        return [f"{config.name_of('scheduler', 'discover_hosts_in_cells_interval')} needs the flag --nova"]
    store = config.settings.store
    if role.nova and store.url == options.Store().url and not store.sentinels:
        return ["[store] url is not set, or names this machine; every scheduler must use the same Redis"]
    return []


def check_servers(config: Config, role: Role = PLAIN) -> list[str]:
    """Raise unless Redis and the broker can be used. Returns warnings about how Redis is set up."""
    with closing(Store(config.settings)) as store:
        check_format(store)
        if problem := eviction_problem(store):
            raise InvalidInput(problem)
        warnings = store_warnings(store)
    (check_broker if role.shadow else check_for_workers)(config)
    if are_sent(config) and not role.shadow:
        try:
            check_for_notifier(config)
        except (SchedulerUnavailable, InvalidInput) as error:  # requests are still served
            warnings.append(f"Notifications cannot be sent yet: {error}")
    if config.settings.in_nova_cloud:
        try:
            PlacementClient(config).ping(_PLACEMENT_SECONDS)
        except SchedulerUnavailable as error:
            warnings.append(f"Claims cannot be written yet: {error}")
    return warnings
