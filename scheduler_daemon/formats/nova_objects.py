from collections.abc import Mapping
from typing import Any

from scheduler_daemon.formats.typed import MAX_DEPTH, FieldError, Place, untyped

NAME = "nova_object.name"
VERSION = "nova_object.version"
DATA = "nova_object.data"

# A new major version of one of these could change what a field means.
_READ_OBJECTS = {
    "RequestSpec",
    "Flavor",
    "ImageMeta",
    "InstanceGroup",
    "Destination",
    "Aggregate",
    "Selection",
}


def wrap(name: str, version: str, data: Mapping[str, Any]) -> dict[str, Any]:
    return {NAME: name, "nova_object.namespace": "nova", VERSION: version, DATA: dict(data)}


def wrap_changed(name: str, version: str, data: Mapping[str, Any]) -> dict[str, Any]:
    return {**wrap(name, version, data), "nova_object.changes": list(data)}


def unwrap(value: Any, place: Place) -> Any:
    """Return plain data: an object becomes the mapping of its set fields, and a list object its list."""
    if len(place) > MAX_DEPTH:
        raise FieldError(place[:4], f"nested more than {MAX_DEPTH} deep")
    if isinstance(value, list):
        return [unwrap(item, (*place, index)) for index, item in enumerate(value)] if value else []
    if not isinstance(value, dict):
        return untyped(value, place)
    if NAME not in value and DATA not in value:
        return _unwrap_items(value, place, keep_none=True)
    data = value.get(DATA)
    if not isinstance(data, dict):
        raise FieldError((*place, DATA), "expected a mapping")
    name = str(value.get(NAME))
    if name in _READ_OBJECTS and str(value.get(VERSION, "1")).partition(".")[0] != "1":
        raise FieldError((*place, VERSION), f"only major version 1 of {name} is understood")
    if name.endswith("List"):
        return unwrap(data.get("objects", []), place)
    return _unwrap_items(data, place, keep_none=False)


def _unwrap_items(data: dict[str, Any], place: Place, *, keep_none: bool) -> dict[str, Any]:
    plain = {}
    for key, item in data.items():
        if item is not None or keep_none:
            kind = type(item)
            needs_no_check = kind is int or kind is bool or (kind is str and item.isascii())  # most values
            plain[key if key.isascii() else untyped(key, place)] = (
                item if needs_no_check else unwrap(item, (*place, key))
            )
    return plain
