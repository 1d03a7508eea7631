"""The rules that a config puts in force."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from scheduler_daemon.conf.policy_file import with_policy_file
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine import catalog
from scheduler_daemon.engine.drivers import Driver, HostManager
from scheduler_daemon.engine.loading import Loader
from scheduler_daemon.engine.per_host import PerHostFilter, PerHostWeigher
from scheduler_daemon.filters import aggregates, groups, load, location, resources, service
from scheduler_daemon.filters.base import Filter
from scheduler_daemon.fit.rule import Rule
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.weights.base import Weigher
from scheduler_daemon.weights.condition import MetricsWeigher

_GROUP_RULES = [groups.ServerGroupAntiAffinityFilter, groups.ServerGroupAffinityFilter]


class Policy:
    """It never changes: a reload makes a new one, so a request sees one policy throughout."""

    def __init__(self, settings: Settings) -> None:
        options = settings.scheduler
        if options.query_placement_for_routed_network_aggregates:
            raise InvalidInput("[scheduler] query_placement_for_routed_network_aggregates is not supported")
        self.settings = settings
        decisive = (options, settings.filter_scheduler, settings.metrics)
        self.version = hashlib.sha256(msgspec.json.encode(decisive)).hexdigest()[:12]
        self.driver: Driver = self._one("driver", catalog.DRIVERS, Driver)
        self.host_manager: HostManager = self._one("host_manager", catalog.HOST_MANAGERS, HostManager)
        weighers = [self._make(kind) for kind in self._weigher_classes()]
        self.weighers = [each if isinstance(each, Weigher) else PerHostWeigher(each) for each in weighers]

        hard, enabled = self._hard_rule_classes(), self._filter_classes()
        self.warnings = [
            f"Nova has removed {kind.__name__}; it still works here"
            for kind in enabled
            if kind.__name__ in catalog.REMOVED_FROM_NOVA
        ]
        # Nova fails the whole request over one host without a required metric. Here that host is skipped.
        if settings.metrics.required and settings.metrics.weight_setting:
            enabled += [load.MetricsFilter for each in weighers if isinstance(each, MetricsWeigher)]
        filters = [self._make(kind) for kind in dict.fromkeys(enabled) if kind not in hard + _GROUP_RULES]
        self.hard_rules: list[Filter] = [kind(settings) for kind in hard]
        self.group_rules: list[Filter] = [kind(settings) for kind in _GROUP_RULES]
        # Sorted, so that the order in the config cannot change which rule is blamed.
        self.filters: list[Filter] = [
            *sorted((each for each in filters if isinstance(each, Filter)), key=_name),
            *sorted(
                (PerHostFilter(settings, each) for each in filters if not isinstance(each, Filter)), key=_name
            ),
        ]
        self.ratio_keys = {name: key for rule in self.filters for name, key in rule.ratio_keys.items()}

    def _hard_rule_classes(self) -> list[Any]:
        options = self.settings.scheduler
        return [
            location.RequestedHostFilter,
            location.IgnoredHostsFilter,
            location.CellFilter,
            service.ComputeFilter,
            location.AvailabilityZoneFilter,
            location.RequestedAggregatesFilter,
            *[aggregates.TenantAggregateFilter] * options.limit_tenants_to_placement_aggregate,
            *[aggregates.IsolatedAggregateFilter] * options.enable_isolated_aggregate_filtering,
            resources.TraitsFilter,
            resources.CapacityFilter,
        ]

    def _filter_classes(self) -> list[Any]:
        options, group = self.settings.filter_scheduler, "scheduler_daemon.filters"
        is_filter = _is_a(Filter, "host_passes", "filter_all")
        loader = Loader(
            "[filter_scheduler] available_filters", group, catalog.FILTERS, is_filter, _ALL_FILTERS
        )
        available = {kind.__name__: kind for kind in _load_all(loader, options.available_filters)}
        loader = Loader("[filter_scheduler] enabled_filters", group, catalog.FILTERS | available, is_filter)
        return _load_all(loader, options.enabled_filters)

    def _weigher_classes(self) -> list[Any]:
        is_weigher = _is_a(Weigher, "_weigh_object", "weigh_objects")
        collections = {"all_weighers": catalog.DEFAULT_WEIGHERS}
        option, group = "[filter_scheduler] weight_classes", "scheduler_daemon.weighers"
        loader = Loader(option, group, catalog.WEIGHERS, is_weigher, collections)
        return _load_all(loader, self.settings.filter_scheduler.weight_classes)

    def _one(self, option: str, known: dict[str, Any], base: type) -> Any:
        loader = Loader(f"[scheduler] {option}", f"scheduler_daemon.{option}s", known, _is_a(base))
        name = getattr(self.settings.scheduler, option)
        if len(classes := loader.classes(name)) != 1:
            raise loader.error(name, "must name one class")
        return self._make(classes[0])

    def _make(self, kind: Any) -> Any:
        try:
            return kind(self.settings) if issubclass(kind, Rule) else kind()
        except InvalidInput:
            raise
        except Exception as error:
            raise InvalidInput(
                f"{kind.__name__} cannot be set up: {type(error).__name__}: {error}"
            ) from error


_ALL_FILTERS: dict[str, list[Any]] = {
    "all_filters": [],
    "standard_filters": [],
}  # built-ins are always available


def load_policy(settings: Settings) -> Policy:
    """The policy of a config and its policy file, which need not exist yet."""
    path = settings.scheduler.json_config_location
    if not path or Path(path).exists():
        return Policy(with_policy_file(settings))
    policy = Policy(settings)
    policy.warnings.append(f"The policy file {path} does not exist; the config alone is in force")
    return policy


def _name(rule: Rule) -> str:
    return rule.name


def _is_a(base: type, *methods: str) -> Callable[[type], bool]:
    return lambda kind: issubclass(kind, base) or any(hasattr(kind, method) for method in methods)


def _load_all(loader: Loader, names: Iterable[str]) -> list[Any]:
    return list(dict.fromkeys(kind for name in names for kind in loader.classes(name)))
