import copy
import hashlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import msgspec
from msgspec import structs

from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine import catalog
from scheduler_daemon.engine.drivers import Driver, HostManager
from scheduler_daemon.engine.plugins.adapters import ADAPTERS
from scheduler_daemon.engine.plugins.loading import Loader, check_global_options, offer_options_globally
from scheduler_daemon.engine.plugins.own_options import plugins_options
from scheduler_daemon.engine.plugins.per_host import PerHostFilter, PerHostWeigher
from scheduler_daemon.engine.plugins.site_rules import site_rules
from scheduler_daemon.filters import aggregates, groups, load, location, parts, resources, service
from scheduler_daemon.filters.base import BaseHostFilter, Filter
from scheduler_daemon.fit.demand import Demands
from scheduler_daemon.fit.device_requests import check_aliases
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.request import RequestSpec
from scheduler_daemon.rules.rule import Guarantee, Rule
from scheduler_daemon.weights.base import BaseHostWeigher, Weigher
from scheduler_daemon.weights.condition import MetricsWeigher

_GROUP_RULES: list[Any] = [
    groups.ServerGroupAntiAffinityFilter,
    groups.ServerGroupAffinityFilter,
    groups.ServerGroupSpreadFilter,
    groups.ServerGroupWithinFilter,
]
_PART_RULES = [parts.ProvidersFilter, parts.PciPassthroughFilter, parts.NUMATopologyFilter]
_FILTER_METHODS = ("host_passes", "filter_all")
_WEIGHER_METHODS = ("_weigh_object", "weigh_objects")
_MULTIPLIERS = ("weight_multiplier", "_weight_multiplier")


class InvalidPolicy(InvalidInput):
    def __init__(self, problems: list[str]) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems


class Policy:
    """A policy never changes: a reload makes a new one, so a request sees one policy throughout."""

    def __init__(self, settings: Settings) -> None:
        unusable_aliases = check_aliases(settings)
        self.settings = settings
        self.demands = Demands(settings)
        self._problems: list[str] = []
        driver = self._one_class("driver", catalog.DRIVERS, Driver)
        manager = self._one_class("host_manager", catalog.HOST_MANAGERS, HostManager)
        hard, enabled, weighers = self._hard_rule_classes(), self._filter_classes(), self._weigher_classes()
        if self._problems:
            raise InvalidPolicy(self._problems)
        self.warnings = unusable_aliases + [
            f"Nova has removed {kind.__name__}; it still works here"
            for kind in enabled
            if kind.__name__ in catalog.REMOVED_FROM_NOVA and _is_built_in(kind)
        ]
        # Nova fails the whole request over one host without a required metric. Here that host is skipped.
        if settings.metrics.required and settings.metrics.weight_setting:
            enabled += [load.MetricsFilter for kind in weighers if issubclass(kind, MetricsWeigher)]
        enabled = [kind for kind in dict.fromkeys(enabled) if kind not in hard + _GROUP_RULES]
        self._classes = {driver, manager, *hard, *_GROUP_RULES, *enabled, *weighers}
        if not all(issubclass(kind, Rule) for kind in self._classes):
            offer_options_globally()

        self.driver: Driver = self._make(driver)
        self.host_manager: HostManager = self._make(manager)
        self.weighers: list[Weigher | PerHostWeigher] = [self._make(kind, weighs=True) for kind in weighers]
        self.hard_rules: list[Filter] = [kind(settings) for kind in hard]
        self.group_rules: list[Filter] = [kind(settings) for kind in _GROUP_RULES]
        # Sorted, so that the order in the config cannot change which rule is blamed.
        self.filters: list[Filter] = sorted(map(self._make, enabled), key=_running_order)
        self.ratio_keys: dict[str, str] = {}
        for kind in sorted(enabled, key=_path):
            self.ratio_keys |= kind.ratio_keys if issubclass(kind, Filter) else {}
        if self.ratio_keys and settings.mode.placement_sets_limits:
            names = ", ".join(sorted(kind.__name__ for kind in enabled if getattr(kind, "ratio_keys", None)))
            raise InvalidInput(
                f"{names}: Placement ignores an aggregate's allocation ratio; set the ratio on its hosts"
            )
        if has_plugins := not all(map(_is_built_in, self._classes)):
            check_global_options()
        self.version = _version(settings, plugins_options() if has_plugins else {})
        scoring = (self.driver, self.host_manager, *self.weighers)
        self.rules: list[Rule] = [*self.hard_rules, *self.group_rules, *self.filters, *scoring]
        self.allows_pruning = all(Guarantee.PER_HOST in rule.guaranteed for rule in scoring)

    def holds_group_policy(self, spec: RequestSpec) -> bool:
        return bool(spec.instance_group) and not (
            spec.skips_filters and self.settings.mode.hosts_check_groups
        )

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
            *_PART_RULES,
        ]

    def _filter_classes(self) -> list[Any]:
        options, group = self.settings.filter_scheduler, "scheduler_daemon.filters"
        is_filter = _is_a(Filter, *_FILTER_METHODS)
        # The built-in filters are always available, so these add only a site's own.
        everything = partial(site_rules, "filters", catalog.FILTERS, is_filter)
        collections = dict.fromkeys(("all_filters", "standard_filters"), everything)
        loader = Loader(
            "[filter_scheduler] available_filters", group, catalog.FILTERS, is_filter, collections
        )
        available = {kind.__name__: kind for kind in self._load_all(loader, options.available_filters)}
        loader = Loader("[filter_scheduler] enabled_filters", group, catalog.FILTERS | available, is_filter)
        return self._load_all(loader, options.enabled_filters)

    def _weigher_classes(self) -> list[Any]:
        is_weigher = _is_a(Weigher, *_WEIGHER_METHODS)
        collections = {
            "all_weighers": lambda: [
                *catalog.DEFAULT_WEIGHERS,
                *site_rules("weights", catalog.WEIGHERS, is_weigher),
            ]
        }
        option, group = "[filter_scheduler] weight_classes", "scheduler_daemon.weighers"
        loader = Loader(option, group, catalog.WEIGHERS, is_weigher, collections)
        return self._load_all(loader, self.settings.filter_scheduler.weight_classes)

    def _one_class(self, option: str, known: dict[str, Any], base: type) -> Any:
        loader = Loader(f"[scheduler] {option}", f"scheduler_daemon.{option}s", known, _is_a(base))
        name = getattr(self.settings.scheduler, option)
        known_problems = len(self._problems)
        if len(classes := self._load_all(loader, [name])) != 1 and len(self._problems) == known_problems:
            self._problems.append(str(loader.error(name, "must name one class")))
        return next(iter(classes), None)

    def _load_all(self, loader: Loader, names: Iterable[str]) -> list[Any]:
        classes = []
        for name in names:
            try:
                classes += loader.classes(name)
            except InvalidInput as error:
                self._problems.append(str(error))
        return list(dict.fromkeys(classes))

    def _make(self, kind: Any, *, weighs: bool = False) -> Any:
        try:
            return kind(self.settings) if _is_built_in(kind) else self._adapt(kind, weighs)
        except InvalidInput:
            raise
        except (Exception, SystemExit) as error:
            raise InvalidInput(
                f"{kind.__name__} cannot be set up: {type(error).__name__}: {error}"
            ) from error

    def _adapt(self, kind: Any, weighs: bool) -> Any:
        _check_form(kind, weighs)
        # A request's steps are kept by name, so a plugin must not pass for another rule.
        namesakes = [other for other in self._classes if other.__name__ == kind.__name__]
        name = kind.__name__ if len(namesakes) == 1 else _path(kind)
        if not issubclass(kind, Rule):
            return (PerHostWeigher if weighs else PerHostFilter)(self.settings, kind(), name)
        adapter = next(adapter for base, adapter in ADAPTERS.items() if issubclass(kind, base))
        return adapter(self.settings, kind(copy.deepcopy(self.settings)), name)


def _version(settings: Settings, of_plugins: dict[str, str]) -> str:
    """Return a digest of the options that bear on decisions. Machines may differ in all others."""
    general = settings.general
    decisive = (
        structs.replace(settings.scheduler, workers=0, json_config_location=""),
        *(settings.filter_scheduler, settings.metrics, settings.pci, settings.workarounds),
        settings.compute.packing_host_numa_cells_allocation_strategy,
        *(general.default_availability_zone, general.default_schedule_zone, general.service_down_time),
        *(settings.mode, of_plugins),
    )
    return hashlib.sha256(msgspec.json.encode(decisive)).hexdigest()[:12]


def _running_order(rule: Filter) -> tuple[int, str]:
    """A filter that compares hosts must see only those that all the others pass."""
    return (1 + rule.compares_hosts if isinstance(rule, PerHostFilter) else 0), rule.name


def _path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


def _is_built_in(kind: type) -> bool:
    return issubclass(kind, Rule) and kind.__module__.startswith("scheduler_daemon.")


def _check_form(kind: type, weighs: bool) -> None:
    """Refuse now a plugin whose methods would never run, or that would fail every request."""
    base, methods = (BaseHostWeigher, _WEIGHER_METHODS) if weighs else (BaseHostFilter, _FILTER_METHODS)
    if issubclass(kind, Filter | Weigher):
        for method in (*methods, *_MULTIPLIERS * weighs):
            if hasattr(kind, method):
                raise InvalidInput(
                    f"{kind.__name__} is in column form, so its {method} would never run; "
                    f"derive it from {base.__name__}"
                )
    elif issubclass(kind, base) and all(getattr(kind, each) is getattr(base, each) for each in methods):
        raise InvalidInput(f"{kind.__name__} must define {' or '.join(methods)}")


def _is_a(base: type, *methods: str) -> Callable[[type], bool]:
    return lambda kind: issubclass(kind, base) or any(hasattr(kind, method) for method in methods)
