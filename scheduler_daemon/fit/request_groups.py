"""A numbered group is a set of resources and traits that one provider must supply."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import os_resource_classes
from msgspec import Meta, Struct

from scheduler_daemon.formats import typed
from scheduler_daemon.formats.typed import FieldError, Place
from scheduler_daemon.model.errors import InvalidRequest, UnsupportedRequest
from scheduler_daemon.model.fields import Amount, Symbol
from scheduler_daemon.model.request import RequestSpec

MAX_GROUPS = 64

_SUFFIX = "[A-Za-z0-9_-]{1,64}"
_NUMBERED_KEY = re.compile(f"(resources|trait)({_SUFFIX}):(.*)", re.DOTALL)
_STANDARD_CLASSES = frozenset(os_resource_classes.STANDARDS)
_EXTRA_SPECS = ("flavor", "extra_specs")
_SAME_SUBTREE = ("request_level_params", "same_subtree")
# Nova asks for one provider whatever the first says, and the second is an earlier decision's result.
_DECIDE_NOTHING = ("use_same_provider", "provider_uuids")

_Suffix = Annotated[str, Meta(pattern=rf"\A{_SUFFIX}\Z", description="1 to 64 letters, digits, _ or -")]


@dataclass(frozen=True, slots=True)
class RequestGroup:
    suffix: str  # "" for the unnumbered group
    resources: tuple[tuple[str, int], ...]
    required: frozenset[str] = frozenset()
    forbidden: frozenset[str] = frozenset()


@dataclass(frozen=True, slots=True)
class NumberedGroups:
    groups: tuple[RequestGroup, ...] = ()
    isolate: bool = False  # no two of them may have the same provider
    same_subtree: tuple[tuple[str, ...], ...] = ()  # in each, one group's provider is at or above the rest


class _Asked(Struct):
    requester_id: _Suffix
    resources: dict[Symbol, Amount] = {}
    required_traits: list[Symbol] = []
    forbidden_traits: list[Symbol] = []


_NO_GROUPS = NumberedGroups()


def numbered_groups_of(spec: RequestSpec) -> NumberedGroups:
    try:
        return _read(spec)
    except FieldError as error:
        raise InvalidRequest(f"Invalid request: {error}") from None


def _read(spec: RequestSpec) -> NumberedGroups:
    of_flavor = _flavor_groups(spec.flavor.extra_specs)
    subtrees = spec.request_level_params.same_subtree
    if not (of_flavor or spec.requested_resources or subtrees):
        return _NO_GROUPS
    check_count(len(of_flavor) + len(spec.requested_resources), "request groups")
    check_count(len(subtrees), "same_subtree lists")

    places: dict[str, Place] = {suffix: (*_EXTRA_SPECS, f"trait{suffix}") for suffix in of_flavor}
    asked = list(of_flavor.values())
    for index, fields in enumerate(spec.requested_resources):
        place = ("requested_resources", index)
        asked.append(each := _requested_group(fields, place))
        if places.setdefault(each.requester_id, place) != place:
            raise FieldError((*place, "requester_id"), f"another group is called {each.requester_id!r}")

    groups = [group for each in asked if (group := _group(each, places[each.requester_id]))]
    same_subtree = _same_subtree(subtrees, {group.suffix for group in groups})
    for group in groups:
        if not group.resources and not any(group.suffix in suffixes for suffixes in same_subtree):
            raise FieldError(places[group.suffix], "a group with no resources must be in same_subtree")
    if not groups:
        return _NO_GROUPS
    isolate = _isolates(spec.flavor.extra_specs, must_say=len(of_flavor) > 1 and len(groups) > 1)
    return NumberedGroups(tuple(groups), isolate, same_subtree)


def check_count(count: int, what: str) -> None:
    if count > MAX_GROUPS:
        raise UnsupportedRequest(f"Unsupported request: it has {count} {what}; the limit is {MAX_GROUPS}")


def _flavor_groups(extra_specs: Mapping[str, str]) -> dict[str, _Asked]:
    groups: dict[str, _Asked] = {}
    for key, value in extra_specs.items():
        if not (match := _NUMBERED_KEY.fullmatch(key)):
            continue
        kind, suffix, name = match.groups()
        place, group = (*_EXTRA_SPECS, key), groups.setdefault(suffix, _Asked(suffix))
        typed.parse(name, Symbol, place)
        if kind == "resources":
            _check_class(name, place)
            group.resources[name] = _amount(value, place)
        elif value == "required":
            group.required_traits.append(name)
        elif value == "forbidden":
            group.forbidden_traits.append(name)
        else:
            raise FieldError(place, "expected required or forbidden")
    return dict(sorted(groups.items()))


def _amount(text: str, place: Place) -> int:
    try:
        value: object = int(text)
    except ValueError:
        value = text
    amount: int = typed.parse(value, Amount, place)
    return amount


def _check_class(name: str, place: Place) -> None:
    if name not in _STANDARD_CLASSES and not name.startswith("CUSTOM_"):
        hint = typed.suggestion(name, _STANDARD_CLASSES)
        raise FieldError(place, f"expected a standard resource class or one that starts with CUSTOM_{hint}")


def _requested_group(fields: Mapping[str, Any], place: Place) -> _Asked:
    for key, value in fields.items():
        if value and key not in _Asked.__struct_fields__ and key not in _DECIDE_NOTHING:
            problem = FieldError((*place, key), "this scheduler cannot check it")
            raise UnsupportedRequest(f"Unsupported request: {problem}")
    group = typed.parse(fields, _Asked, place)
    for name in group.resources:
        _check_class(name, (*place, "resources", name))
    if not (group.resources or group.required_traits or group.forbidden_traits):
        raise FieldError(place, "expected resources or traits")
    return group


def _group(asked: _Asked, place: Place) -> RequestGroup | None:
    resources = tuple(sorted((name, amount) for name, amount in asked.resources.items() if amount))
    required, forbidden = frozenset(asked.required_traits), frozenset(asked.forbidden_traits)
    if both := required & forbidden:
        raise FieldError(place, f"{min(both)} is both required and forbidden")
    if not (resources or required or forbidden):
        return None
    return RequestGroup(asked.requester_id, resources, required, forbidden)


def _same_subtree(lists: Iterable[list[str]], known: Collection[str]) -> tuple[tuple[str, ...], ...]:
    subtrees = set()
    for index, suffixes in enumerate(lists):
        if not suffixes:
            raise FieldError((*_SAME_SUBTREE, index), "must not be empty")
        for suffix in suffixes:
            if suffix not in known:
                raise FieldError((*_SAME_SUBTREE, index), f"no numbered group is called {suffix[:64]!r}")
        subtrees.add(tuple(sorted(set(suffixes))))
    return tuple(sorted(subtrees))


def _isolates(extra_specs: Mapping[str, str], *, must_say: bool) -> bool:
    policy, place = extra_specs.get("group_policy"), (*_EXTRA_SPECS, "group_policy")
    if policy is None and must_say:
        raise FieldError(place, "a flavor with several numbered groups must set it to none or isolate")
    if policy not in (None, "none", "isolate"):
        raise FieldError(place, "expected none or isolate")
    return policy == "isolate"
