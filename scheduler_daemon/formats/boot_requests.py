"""In a fleet file, an instance's `request` is the short form of a request file, and needs no sizes."""

from typing import Any

import msgspec

from scheduler_daemon.formats import typed
from scheduler_daemon.formats.request_spec import SHORT_NAMES, parse_spec
from scheduler_daemon.formats.typed import Place
from scheduler_daemon.model.boot_record import boot_request
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.request import Flavor, RequestSpec

_SHORT = {long: short for short, long in SHORT_NAMES.items()}
_DEFAULTS = msgspec.to_builtins(RequestSpec(flavor=Flavor(vcpus=-1, memory_mb=-1, root_gb=-1)))


class RequestParser:
    """Instances that are booted alike share one request, which is parsed once."""

    def __init__(self, source: str) -> None:
        self._source, self._known = source, dict[str, tuple[RequestSpec, str | None]]()

    def parse(self, data: Any, instance: Instance, place: Place) -> tuple[RequestSpec, str | None]:
        """Return the request, and the UUID of the group that it names."""
        if (key := repr((data, instance.resources, instance.flavor))) not in self._known:
            if isinstance(data, dict):
                given = {} if typed.is_null(data.get("flavor")) else data["flavor"]
                data = {
                    **data,
                    "flavor": _sizes(instance, given) | given if isinstance(given, dict) else given,
                }
            spec = parse_spec(data, place, self._source)
            self._known[key] = boot_request(spec), spec.group_uuid
        return self._known[key]


def _sizes(instance: Instance, flavor: dict[str, Any]) -> dict[str, Any]:
    held, specs = instance.resources, typed.untyped(flavor.get("extra_specs"))
    emulator = isinstance(specs, dict) and specs.get("hw:emulator_threads_policy") == "isolate"
    return {
        "name": instance.flavor,
        "vcpus": max(held.get("VCPU", 0) + held.get("PCPU", 0) - emulator, 0),
        "memory_mb": held.get("MEMORY_MB", 0),
        "root_gb": held.get("DISK_GB", 0),
    }


def request_data(request: RequestSpec) -> dict[str, Any]:
    """Return a request in the short form, less what has its default."""
    data = _changed(msgspec.to_builtins(request), _DEFAULTS)
    data["flavor"] = _changed(data["flavor"], _DEFAULTS["flavor"])
    if "instance_group" in data:
        data["instance_group"] = {key: value for key, value in data["instance_group"].items() if value}
    return {_SHORT.get(key, key): value for key, value in data.items()}


def _changed(data: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value != defaults[key]}
