"""The wire, the client, files and the command line all parse a spec here."""

import re
from collections.abc import Collection
from typing import Any

import msgspec

from scheduler_daemon.formats import typed
from scheduler_daemon.formats.typed import FieldError, Place
from scheduler_daemon.model.fields import Label
from scheduler_daemon.model.request import RequestSpec

MAX_EXTRA_SPECS_KB, MAX_PROPERTIES_KB, MAX_SPEC_KB = 128, 256, 4096  # as JSON

SHORT_NAMES = {
    "boot_from_volume": "is_bfv",
    "destination": "requested_destination",
    "group": "instance_group",
    "hints": "scheduler_hints",
}
_KEYS = (*SHORT_NAMES, *RequestSpec.__struct_fields__)
# A plain spec may have unknown keys, but these are restrictions under the wrong name or in the wrong place.
_MISPLACED = {
    "": re.compile(
        "zone|az|(server_)?group(_id|_uuid)?|extra_specs|properties|traits?|(host|node)(name|s)?|pre_?empt.+|reserv.*"
    ),
    "flavor": re.compile(".*:.*|specs|properties|traits?"),
    "image": re.compile("(hw|os|img)_(?!hash_|hidden).*|.*:.*|architecture|metadata"),
    "instance_group": re.compile("id|group_(uu)?id|max_server.*|spread_by|within"),
    "requested_destination": re.compile(
        ".*(host|node).+|.+(host|node)|name|uuid|(availability_)?zone|aggregate"
    ),
}


def parse_spec(data: Any, place: Place, source: str, other_keys: Collection[str] = ()) -> RequestSpec:
    """Parse a spec whose keys are Nova's, a request file's, or both. The caller reads `other_keys`."""
    if not isinstance(data, dict):
        return typed.parse(data, RequestSpec, place, source=source)  # which names what it got
    for key in data.keys() - {*_KEYS, *other_keys} if source != "wire" else ():
        typed.refuse_unknown_key(key, [*_KEYS, *other_keys], place, source)
    fields = {key: value for key, value in data.items() if key in _KEYS and not typed.is_null(value)}
    written_as = {long: short for short, long in SHORT_NAMES.items() if short in fields}
    for long, short in written_as.items():
        if fields.get(long):
            raise FieldError((*place, short), f"cannot stand beside {long}, which means the same")
        fields[long] = fields.pop(short)
    if source == "plain":
        _refuse_misplaced({"": {key: data[key] for key in data.keys() - _KEYS}, **fields}, place, written_as)
    _split_zone(fields, place, source)
    _simplify_novas_objects(fields)
    try:
        spec = typed.parse(fields, RequestSpec, place, source=source)
    except FieldError as error:
        inside = error.place[len(place) :]
        if inside and inside[0] in written_as:
            raise FieldError((*place, written_as[str(inside[0])], *inside[1:]), error.problem) from None
        raise
    for part, value, kilobytes in (
        (("flavor", "extra_specs"), spec.flavor.extra_specs, MAX_EXTRA_SPECS_KB),
        (("image", "properties"), spec.image.properties, MAX_PROPERTIES_KB),
        ((), spec, MAX_SPEC_KB),
    ):
        if len(msgspec.json.encode(value)) > kilobytes * 1024:
            raise FieldError((*place, *part), f"is larger than the limit of {kilobytes} KiB")
    return spec


def _refuse_misplaced(parts: dict[str, Any], place: Place, written_as: dict[str, str]) -> None:
    for name, pattern in _MISPLACED.items():
        for key, value in parts[name].items() if isinstance(parts.get(name), dict) else ():
            if value and pattern.fullmatch(key) and not (key == "id" and isinstance(value, int)):
                path = filter(None, (written_as.get(name, name), key))
                raise FieldError((*place, *path), "would be ignored; see the keys of a request file")


def _split_zone(fields: dict[str, Any], place: Place, source: str) -> None:
    place = (*place, "availability_zone")
    if "availability_zone" not in fields:
        return
    parts = typed.parse(fields["availability_zone"], Label, place, source=source).split(":")
    if len(parts) > 3 or (len(parts) > 1 and not parts[-1]):
        raise FieldError(place, "expected ZONE, ZONE:HOST, ZONE:HOST:NODE or ZONE::NODE")
    fields["availability_zone"] = parts[0] or None
    for key, name in zip(("force_hosts", "force_nodes"), parts[1:], strict=False):
        if name and fields.get(key):
            raise FieldError(place, f"cannot name a place beside {key}")
        if name:
            fields[key] = [name]


def _simplify_novas_objects(fields: dict[str, Any]) -> None:
    if isinstance(group := fields.get("instance_group"), dict):
        fields["instance_group"] = _group(dict(group))
    if isinstance(pci := fields.get("pci_requests"), dict):
        fields["pci_requests"] = pci.get("requests", [])
    if isinstance(groups := fields.get("security_groups"), list):
        fields["security_groups"] = [
            item.get("uuid", item.get("name", "")) if isinstance(item, dict) else item for item in groups
        ]


def _group(data: dict[str, Any]) -> dict[str, Any]:
    if isinstance(policies := data.pop("policies", None), list) and policies and "policy" not in data:
        data["policy"] = policies[0]
    if isinstance(rules := data.pop("_rules", data.get("rules")), dict):
        # Nova sends the numbers in a group's rules as text.
        data["rules"] = {
            key: typed.Unquoted(value) if isinstance(value, str) and key.startswith("max_") else value
            for key, value in rules.items()
        }
    return data
