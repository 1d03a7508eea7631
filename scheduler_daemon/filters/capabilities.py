import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from oslo_utils import versionutils

from scheduler_daemon.filters.base import StaticFilter
from scheduler_daemon.fit.operators import satisfies
from scheduler_daemon.fleet.attributes import ATTRIBUTES, Repeated, attribute, value_at, where
from scheduler_daemon.fleet.column_cache import Column, Mask
from scheduler_daemon.fleet.fleet import COLUMNS, Fleet, table_of
from scheduler_daemon.fleet.host import HostState
from scheduler_daemon.fleet.table import Capabilities
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.image_properties import canonical_value
from scheduler_daemon.rules.request import Request
from scheduler_daemon.rules.rule import Guarantee


class _Requirement(NamedTuple):
    path: tuple[str, ...]
    wanted: str
    if_present: bool  # a key with no scope may be meant for another filter

    def values(self, fleet: Fleet) -> Column | Repeated:
        name, *keys = self.path
        # As in Nova, an extra spec cannot reach into the service or the metrics.
        is_attribute = name in ATTRIBUTES and not (keys and name in ("service", "metrics"))
        return attribute(fleet, self.path if is_attribute else ("stats", *self.path))

    def is_met(self, value: Any) -> bool:
        return self.if_present if value is None else satisfies(str(value), self.wanted)


class ComputeCapabilitiesFilter(StaticFilter):
    """Keep hosts whose attributes and stats satisfy the flavor's `capabilities:` extra specs."""

    def guarantees(self, request: Request) -> Guarantee:
        reads_use = any(each.path[0] in COLUMNS for each in self._requirements(request))
        return Guarantee.PER_HOST if reads_use else self.guaranteed

    def _requirements(self, request: Request) -> Iterator[_Requirement]:
        specs = dict(request.flavor.extra_specs)
        if (bits := specs.get("hw:maxphysaddr_bits")) is not None:
            specs["capabilities:cpu_info:maxphysaddr:bits"] = f">= {bits}"
        for key, wanted in specs.items():
            scope, *path = key.split(":")
            if not path:
                yield _Requirement((key,), wanted, if_present=key not in ATTRIBUTES)
            elif scope == "capabilities":
                yield _Requirement(tuple(path), wanted, if_present=False)

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        masks = [where(each.values(fleet), each, each.is_met) for each in self._requirements(request)]
        return np.logical_and.reduce(masks) if masks else None

    def reason(self, host: HostState, request: Request) -> str:
        values = ((each, value_at(each.values(host.fleet), host.row)) for each in self._requirements(request))
        return "; ".join(
            f"{':'.join(each.path)} is {'missing' if value is None else value}, asked {each.wanted}"
            for each, value in values
            if not each.is_met(value)
        )

    def cause(self, request: Request) -> str:
        return "lack the flavor's capabilities"


_PLATFORM_KEYS = ("hw_architecture", "img_hv_type", "hw_vm_mode")


class _ImageNeeds(NamedTuple):
    platform: tuple[str, ...]
    version: str
    address_bits: int


class ImagePropertiesFilter(StaticFilter):
    """Keep hosts that support the image's architecture, hypervisor type and machine mode."""

    RUN_ON_REBUILD = True

    def _needs(self, request: Request) -> _ImageNeeds:
        given = {
            "hw_architecture": self.options.image_properties_default_architecture,
            **request.image.properties,
        }
        platform = tuple(canonical_value(key, str(given[key])) for key in _PLATFORM_KEYS if given.get(key))
        bits = str(given.get("hw_maxphysaddr_bits") or 0)
        if not re.fullmatch(r"-?[0-9]{1,30}", bits):
            raise InvalidRequest("Invalid request: the image's hw_maxphysaddr_bits must be a number of bits")
        return _ImageNeeds(platform, str(given.get("img_hv_requested_version") or ""), int(bits))

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        needs = self._needs(request)
        if not needs.platform:
            return None  # as in Nova, the version and the address size count only beside a platform
        try:
            if needs.version:
                versionutils.VersionPredicate(needs.version)
        except ValueError:
            raise InvalidRequest(
                "Invalid request: the image's img_hv_requested_version must be like >=7.0"
            ) from None
        return table_of(fleet).capabilities.map(needs, lambda host: not _objection(needs, host))

    def reason(self, host: HostState, request: Request) -> str:
        return _objection(self._needs(request), table_of(host.fleet).capabilities[host.row])

    def cause(self, request: Request) -> str:
        return f"cannot run the image ({', '.join(self._needs(request).platform)})"


def _objection(needs: _ImageNeeds, host: Capabilities) -> str:
    if not any({*needs.platform} <= {*supported} for supported in host.supported_instances):
        return f"does not support {', '.join(needs.platform)}"
    if needs.version and host.hypervisor_version:
        version = versionutils.convert_version_to_str(host.hypervisor_version)
        if not versionutils.VersionPredicate(needs.version).satisfied_by(version):
            return f"its hypervisor is version {version}, asked {needs.version}"
    address = host.cpu_info.get("maxphysaddr")
    bits = address.get("bits") if isinstance(address, dict) else None
    if isinstance(bits, int) and 0 < bits < needs.address_bits:
        return f"its CPU has {bits} address bits, asked {needs.address_bits}"
    return ""
