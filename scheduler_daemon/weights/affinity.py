from typing import ClassVar

import numpy as np

from scheduler_daemon.conf.pairs import parse_pairs
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fleet.column_cache import Column
from scheduler_daemon.fleet.fleet import Fleet, table_of
from scheduler_daemon.rules.request import Request, members_of
from scheduler_daemon.rules.rule import Guarantee
from scheduler_daemon.weights.base import TunableWeigher


class _SoftPolicyWeigher(TunableWeigher):
    guaranteed = Guarantee.PER_HOST
    policy: ClassVar[str]
    sign: ClassVar[int]

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        group = request.spec.instance_group
        if not group or group.policy != self.policy:
            return None
        return self.sign * members_of(request).counts


class ServerGroupSoftAffinityWeigher(_SoftPolicyWeigher):
    multiplier_option, policy, sign = "soft_affinity_weight_multiplier", "soft-affinity", 1


class ServerGroupSoftAntiAffinityWeigher(_SoftPolicyWeigher):
    multiplier_option, policy, sign = "soft_anti_affinity_weight_multiplier", "soft-anti-affinity", -1


class CrossCellWeigher(TunableWeigher):
    """Prefer the instance's own cell for a move that may leave it."""

    multiplier_option, guaranteed = "cross_cell_move_weight_multiplier", Guarantee.PER_HOST

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        destination = request.spec.requested_destination
        if not (destination and destination.cell and destination.allow_cross_cell_move):
            return None
        return fleet.in_cell(destination.cell.uuid)


class ImagePropertiesWeigher(TunableWeigher):
    """Count the instances on a host that share each of the image's properties."""

    multiplier_option = "image_props_weight_multiplier"

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        option = "[filter_scheduler] image_props_weight_setting"
        self._ratios = dict(parse_pairs(option, self.options.image_props_weight_setting))
        self.guaranteed = Guarantee.NONE if self.options.image_props_weight_multiplier else Guarantee.ALL

    def weigh(self, fleet: Fleet, request: Request) -> Column | None:
        if not self.options.image_props_weight_multiplier:
            return None  # as in Nova, an aggregate cannot switch it on
        total = np.zeros(len(fleet))
        for key, value in request.image.text_properties().items():
            if ratio := self._ratios.get(key, 0) if self._ratios else 1:
                total += ratio * table_of(fleet).count_instances(f"image.{key}={value}")
        return total
