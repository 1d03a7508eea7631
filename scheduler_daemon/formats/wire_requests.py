from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from scheduler_daemon.formats import typed
from scheduler_daemon.formats.nova_objects import DATA, unwrap, wrap
from scheduler_daemon.formats.request_spec import parse_spec
from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.fields import MAX_INSTANCES, Uuid
from scheduler_daemon.model.node import Aggregate
from scheduler_daemon.model.request import (
    SHARING_KEYS,
    Destination,
    InstanceUuids,
    RequestSpec,
    Retry,
    SelectCall,
    ServerGroup,
)

T = TypeVar("T")
S = TypeVar("S", bound=Struct)


class SelectArguments(Struct):
    instance_uuids: InstanceUuids | None = None
    return_objects: bool = False
    return_alternates: bool = False


class ClaimArguments(Struct):
    instance_uuid: Uuid
    node_uuid: Uuid
    leads_group: bool = False


class ReleaseArguments(Struct):
    instance_uuids: Annotated[list[Uuid], Meta(max_length=MAX_INSTANCES)]


class LegacySpec(Struct):
    instance_type: dict[str, Any]
    instance_properties: dict[str, Any] = {}
    image: dict[str, Any] = {}
    num_instances: Any = 1


@contextmanager
def as_invalid_request() -> Iterator[None]:
    try:
        yield
    except FieldError as error:
        raise InvalidRequest(f"Invalid request: {error}") from None


def parse_argument(args: Mapping[str, Any], name: str, kind: type[T]) -> T:
    return typed.parse(unwrap(args.get(name), (name,)), kind, (name,))


def parse_arguments(args: Mapping[str, Any], kind: type[S]) -> S:
    return typed.parse({key: args.get(key) for key in kind.__struct_fields__}, kind)


def parse_select_call(args: Mapping[str, Any]) -> SelectCall:
    for key in args.keys() - SelectArguments.__struct_fields__:  # `instance_uuid` would claim nothing
        typed.refuse_unknown_key(key, SelectArguments.__struct_fields__, (), "plain")
    shape = parse_arguments(args, SelectArguments)
    legacy = args.get("spec_obj") is None and args.get("request_spec") is not None
    spec = _parse_legacy_spec(args) if legacy else parse_spec_argument(args)
    alternates = shape.return_objects and shape.return_alternates
    try:
        return SelectCall(spec, shape.instance_uuids, shape.return_objects, alternates)
    except ValueError as error:
        raise FieldError((), str(error)) from None


def parse_spec_argument(args: Mapping[str, Any]) -> RequestSpec:
    given, place = args.get("spec_obj"), ("spec_obj",)
    if not isinstance(given, dict) or DATA in given:
        return parse_spec(unwrap(given, place), place, "wire")
    for key in given.keys() & {"count", "instance_uuids"}:
        raise FieldError((*place, key), "give the instances in the argument instance_uuids")
    return parse_spec(unwrap(given, place), place, "plain")


def parse_aggregates(args: Mapping[str, Any], name: str) -> list[Aggregate]:
    data = unwrap(args.get(name), (name,))
    return typed.parse(data if isinstance(data, list) else [data], list[Aggregate], (name,))


def _parse_legacy_spec(args: Mapping[str, Any]) -> RequestSpec:
    old = parse_argument(args, "request_spec", LegacySpec)
    properties = parse_argument({"filter_properties": {}} | _given(args), "filter_properties", dict[str, Any])
    instance = old.instance_properties
    data = {
        "flavor": old.instance_type,
        "image": old.image,
        "num_instances": old.num_instances,
        "instance_uuid": instance.get("uuid"),
    }
    for key in ("project_id", "user_id", "availability_zone", "numa_topology", "pci_requests"):
        data[key] = instance.get(key)
    for key in ("ignore_hosts", "force_hosts", "force_nodes", "scheduler_hints", "requested_destination"):
        data[key] = properties.get(key)
    data["instance_group"] = properties.get("instance_group")
    if properties.get("group_updated") is True:
        keys = ("policies", "hosts", "members", "uuid")
        data["instance_group"] = {key: properties.get(f"group_{key}") for key in keys}
    if retry := properties.get("retry"):
        place = ("filter_properties", "retry")
        retry = typed.parse(retry, dict[str, Any], place)
        tried = typed.parse(retry.get("hosts", []), list[list[str]], (*place, "hosts"))
        nodes = [dict(zip(("host", "hypervisor_hostname"), pair, strict=False)) for pair in tried]
        data["retry"] = {**retry, "hosts": nodes}
    return parse_spec(_given(data), ("request_spec",), "wire")


def _given(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if value is not None}


def spec_object(spec: RequestSpec) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(spec)
    image = {**data["image"], "properties": wrap("ImageMetaProps", "1.44", spec.image.properties)}
    devices = [wrap("InstancePCIRequest", "1.4", request) for request in spec.pci_requests]
    security_groups = [wrap("SecurityGroup", "1.2", {"name": name}) for name in spec.security_groups]
    data |= {
        "flavor": wrap("Flavor", "1.2", data["flavor"]),
        "image": wrap("ImageMeta", "1.8", image),
        "instance_group": spec.instance_group and _group_object(spec.instance_group),
        "requested_destination": spec.requested_destination
        and _destination_object(spec.requested_destination),
        "retry": spec.retry and _retry_object(spec.retry),
        "request_level_params": wrap("RequestLevelParams", "1.1", data["request_level_params"]),
        "pci_requests": wrap("InstancePCIRequests", "1.1", {"requests": devices}),
        "security_groups": wrap("SecurityGroupList", "1.1", {"objects": security_groups}),
    }
    for key in SHARING_KEYS:  # Nova has no such fields
        if not data[key]:
            del data[key]
    if data["instance_uuid"] is None:  # Nova takes no null for this field, or the next
        del data["instance_uuid"]
    if (networks := data.pop("network_metadata")) is not None:
        data["network_metadata"] = wrap("NetworkMetadata", "1.0", networks)
    if requested := data.pop("requested_networks"):
        objects = [wrap("NetworkRequest", "1.3", each) for each in requested]
        data["requested_networks"] = wrap("NetworkRequestList", "1.1", {"objects": objects})
    return wrap("RequestSpec", "1.15", data)


def _group_object(group: ServerGroup) -> dict[str, Any]:
    data = _given(msgspec.to_builtins(group))
    rules = {key: str(value) for key, value in data.pop("rules").items()}
    return wrap("InstanceGroup", "1.11", {**data, "policies": group.policies, "_rules": rules})


def _destination_object(destination: Destination) -> dict[str, Any]:
    data = msgspec.to_builtins(destination)
    if destination.cell:
        data["cell"] = wrap("CellMapping", "1.1", data["cell"])
    return wrap("Destination", "1.4", data)


def _retry_object(retry: Retry) -> dict[str, Any]:
    nodes = [wrap("ComputeNode", "1.19", msgspec.to_builtins(node)) for node in retry.hosts]
    hosts = wrap("ComputeNodeList", "1.17", {"objects": nodes})
    return wrap("SchedulerRetries", "1.1", {"num_attempts": retry.num_attempts, "hosts": hosts})
