"""Plugins written for Nova import these functions, under Nova's names."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from scheduler_daemon.fit.operators import satisfies
from scheduler_daemon.fleet.aggregates import Membership
from scheduler_daemon.fleet.host import HostState

LOG = logging.getLogger(__name__)


def aggregate_values_from_key(host_state: HostState, key_name: str) -> set[str]:
    return host_state.membership.whole_values(key_name)


def aggregate_metadata_get_by_host(host_state: HostState, key: str | None = None) -> dict[str, set[str]]:
    chosen = Membership(each for each in host_state.aggregates if key is None or key in each.metadata)
    return defaultdict(set, {name: set(values) for name, values in chosen.metadata.items()})


def validate_num_values(
    vals: Collection[str], default: Any = None, cast_to: Callable[[str], Any] = int, based_on: Any = min
) -> Any:
    return based_on(map(cast_to, vals)) if vals else default


def get_weight_multiplier(host_state: HostState, multiplier_name: str, multiplier_config: float) -> float:
    smallest = host_state.membership.smallest(multiplier_name, float)
    return multiplier_config if math.isnan(smallest) else smallest


def instance_uuids_overlap(host_state: HostState, uuids: str | Iterable[str]) -> bool:
    return not host_state.instances.keys().isdisjoint([uuids] if isinstance(uuids, str) else uuids)


def match(value: str | None, req: str) -> bool:
    return value is not None and satisfies(value, req)


def request_is_rebuild(spec_obj: Any) -> bool:
    return bool(spec_obj and spec_obj.get_scheduler_hint("_nova_check_type") == "rebuild")


def parse_options(
    opts: Iterable[str], sep: str = "=", converter: Callable[[str], Any] = str, name: str = ""
) -> list[tuple[str, Any]]:
    """Return pairs from items such as `key=value`. One that cannot be read is logged and left out."""
    pairs = []
    for item in opts:
        key, _, text = item.partition(sep)
        try:
            value = converter(text)
        except ValueError:
            value = None
        if key and value is not None:
            pairs.append((key, value))
        else:
            LOG.warning("Skipping %r in the option %s", item, name)
    return pairs
