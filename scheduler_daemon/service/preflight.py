from contextlib import closing
from typing import NamedTuple

from scheduler_daemon.analysis.watched_flavors import watched_flavors
from scheduler_daemon.conf.config import Config, InvalidOptions
from scheduler_daemon.conf.pairs import parse_address
from scheduler_daemon.engine.configured_policy import load_policy
from scheduler_daemon.engine.policy import InvalidPolicy, Policy
from scheduler_daemon.messaging.transport import broker_address, check_broker
from scheduler_daemon.model.errors import InvalidInput, SchedulerUnavailable
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.feed import check_format
from scheduler_daemon.store.health import eviction_problem, store_warnings


class Review(NamedTuple):
    policy: Policy | None
    errors: list[str]
    warnings: list[str]


def review_config(files: list[str], dirs: list[str]) -> Review:
    """Return all that is wrong with a config, found without a server."""
    errors: list[str] = []
    try:
        config = Config(files, dirs)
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
        lambda: watched_flavors(settings),
        lambda: (broker_address(config), broker_address(config, for_notifications=True)),
        lambda: settings.monitoring.bind and parse_address("[monitoring] bind", settings.monitoring.bind),
    ):
        try:
            check()
        except InvalidInput as error:
            errors.append(str(error))
    return Review(policy, errors, [*config.warnings(), *(policy.warnings if policy else ())])


def check_servers(config: Config) -> list[str]:
    """Raise unless Redis and the broker can be used. Returns warnings about how Redis is set up."""
    with closing(Store(config.settings)) as store:
        check_format(store)
        if problem := eviction_problem(store):
            raise InvalidInput(problem)
        warnings = store_warnings(store)
    check_broker(config)
    if config.oslo.oslo_messaging_notifications.transport_url:
        try:
            check_broker(config, for_notifications=True)
        except SchedulerUnavailable as error:
            warnings.append(f"Notifications cannot be sent yet: {error}")
    if config.settings.in_nova_cloud:
        try:
            PlacementClient(config).ask("GET", "/resource_classes/VCPU")
        except SchedulerUnavailable as error:
            warnings.append(f"Claims cannot be written yet: {error}")
    return warnings
