import numpy as np

from scheduler_daemon.conf.pairs import parse_pairs
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fleet.column_cache import Column
from scheduler_daemon.fleet.fleet import Fleet, any_in, table_of
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee
from scheduler_daemon.weights.base import SteadyWeigher, Weigher


class IoOpsWeigher(SteadyWeigher):
    multiplier_option, minval = "io_ops_weight_multiplier", 0

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        return fleet.num_io_ops


class NumInstancesWeigher(SteadyWeigher):
    multiplier_option = "num_instances_weight_multiplier"

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        return fleet.num_instances


class HypervisorVersionWeigher(SteadyWeigher):
    multiplier_option = "hypervisor_version_weight_multiplier"

    def weigh(self, fleet: Fleet, request: Request) -> Column:
        return fleet.hypervisor_version


class BuildFailureWeigher(SteadyWeigher):
    multiplier_option = "build_failure_weight_multiplier"

    def guarantees(self, request: Request) -> Guarantee:
        return Guarantee.PER_HOST if self.options.build_failure_expiry else self.guaranteed

    def multiplier(self, fleet: Fleet) -> Column | float:
        return -super().multiplier(fleet)

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        if not any_in(fleet, "failed_builds"):
            return None
        if not (expiry := self.options.build_failure_expiry):
            return fleet.failed_builds
        failed_at = table_of(fleet).column("failed_at")
        return np.where((failed_at == 0) | (request.now < failed_at + expiry), fleet.failed_builds, 0)


class MetricsWeigher(Weigher):
    """Weigh by the sum of the metrics in `[metrics] weight_setting`, each times its ratio."""

    guaranteed = SteadyWeigher.guaranteed

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._ratios = parse_pairs("[metrics] weight_setting", settings.metrics.weight_setting)

    def multiplier(self, fleet: Fleet) -> Column | float:
        return fleet.aggregate_number("metrics_weight_multiplier", self.settings.metrics.weight_multiplier)

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        if not self._ratios:
            return None
        total, unavailable = np.zeros(len(fleet)), np.zeros(len(fleet), bool)
        for name, ratio in self._ratios:
            values = fleet.metric(name)
            total += np.nan_to_num(values) * ratio
            unavailable |= np.isnan(values) & np.not_equal(ratio * self.multiplier(fleet), 0)
        return np.where(unavailable, self.settings.metrics.weight_of_unavailable, total)
