import copy
from collections.abc import Iterator, MutableMapping
from functools import cached_property
from typing import Any, NoReturn

import msgspec

from scheduler_daemon.fleet.stand_ins import NotKnownHere
from scheduler_daemon.formats.payloads import unversioned_spec
from scheduler_daemon.rules.request import Request

_SETS = ("cpuset", "pcpuset", "cpuset_reserved", "physnets", "required_traits", "forbidden_traits")


class Fields(dict[str, Any]):
    """Like one of Nova's objects, it gives its fields as attributes and as items."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"the request has no {name!r} here") from None

    def obj_attr_is_set(self, name: str) -> bool:
        return name in self

    def to_dict(self) -> dict[str, Any]:
        return dict(self)


def _as_objects(value: Any) -> Any:
    """Give wire data the types that Nova's objects have."""
    if isinstance(value, list):
        return list(map(_as_objects, value))
    if not isinstance(value, dict):
        return value
    return Fields(
        (key, set(item) if key in _SETS and isinstance(item, list) else _as_objects(item))
        for key, item in value.items()
    )


class NovaSpec(MutableMapping[str, Any]):
    """Attributes are those of Nova's RequestSpec; items are those of the older `filter_properties`.

    It is a copy, so a plugin that changes it changes nothing else.
    """

    def __init__(self, request: Request) -> None:
        self._spec = spec = request.spec
        self.context = self._context = request.context
        fields = Fields(msgspec.to_builtins(spec), instance_uuid=request.instance_uuid)
        fields["flavor"] = Fields(fields.flavor)
        fields["image"] = Fields(fields.image, properties=Fields(fields.image.get("properties", {})))
        for name in ("ignore_hosts", "force_hosts", "force_nodes"):
            fields[name] = fields[name] or None
        for name in ("vcpus", "memory_mb", "root_gb", "ephemeral_gb", "swap"):
            fields[name] = fields.flavor[name]
        if group := spec.instance_group:
            members = sorted({*group.members}.union(*request.members_on.values()))
            hosts = sorted({*group.hosts, *request.members_on})
            fields["instance_group"] = Fields(
                fields.instance_group, members=members, hosts=hosts, policies=group.policies
            )
        if destination := spec.requested_destination:
            fields["requested_destination"] = Fields(
                fields.requested_destination,
                allow_cross_cell_move=destination.allow_cross_cell_move,
                aggregates=list(destination.aggregates) or None,
                forbidden_aggregates=set(destination.forbidden_aggregates) or None,
            )
            if destination.cell:
                fields.requested_destination["cell"] = Fields(fields.requested_destination.cell)
        if spec.retry:
            fields["retry"] = Fields(fields.retry, hosts=[Fields(node) for node in fields.retry["hosts"]])
        for name in ("numa_topology", "requested_resources", "network_metadata"):
            fields[name] = _as_objects(fields[name])
        fields["pci_requests"] = Fields(requests=_as_objects(fields.pci_requests))
        fields["security_groups"] = [Fields(name=name) for name in spec.security_groups]
        fields["limits"] = None
        fields["same_subtree"] = fields.request_level_params.get("same_subtree", [])
        fields["root_required"] = set(request.demand.required_traits)
        fields["root_forbidden"] = set(request.demand.forbidden_traits | request.demand.forbidden_with_pcpu)
        fields["request_level_params"] = Fields(
            {name: fields[name] for name in ("root_required", "root_forbidden", "same_subtree")}
        )
        # Nova's API works these out from the flavor. Where no API has, an empty one would be untrue.
        guest = request.demand.guest
        self._unknown = {"requested_networks"}
        self._unknown |= {"numa_topology"} if guest and guest.cells and not spec.numa_topology else set()
        self._unknown |= {"pci_requests"} if guest and guest.devices and not spec.pci_requests else set()
        self._fields = fields
        vars(self).update({name: value for name, value in fields.items() if name not in self._unknown})

    def __getattr__(self, name: str) -> NoReturn:
        if name in vars(self).get("_unknown", ()):
            raise NotKnownHere(f"this request's {name}")
        raise AttributeError(f"the request has no {name!r} here")

    def get_scheduler_hint(self, hint_name: str, default: Any = None) -> Any:
        return self._spec.get_scheduler_hint(hint_name, default)

    def obj_attr_is_set(self, name: str) -> bool:
        return name in self._fields

    def __contains__(self, name: object) -> bool:
        if name == "retry":  # the older form had this key only when there was one
            return self._spec.retry is not None
        return name in self._fields or name in self._older_form

    def __getitem__(self, name: str) -> Any:
        if name in self._unknown:
            raise NotKnownHere(f"this request's {name}")
        return self._older_form[name] if name in self._older_form else self._fields[name]

    def get(self, name: str, default: Any = None) -> Any:
        """The older form left out what was not set, so its readers count on `default`."""
        value = super().get(name)
        return default if value is None else value

    def __setitem__(self, name: str, value: Any) -> None:
        self._older_form[name] = value

    def __delitem__(self, name: str) -> None:
        del self._older_form[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._older_form)

    def __len__(self) -> int:
        return len(self._older_form)

    def __bool__(self) -> bool:
        return True  # without building the older form

    def to_legacy_request_spec_dict(self) -> dict[str, Any]:
        older: dict[str, Any] = copy.deepcopy({**unversioned_spec(self._spec)})
        older["instance_properties"] |= {"uuid": self._fields.instance_uuid, "metadata": {}}
        older["instance_uuids"] = [self._fields.instance_uuid]
        return older

    def to_legacy_filter_properties_dict(self) -> dict[str, Any]:
        return dict(self._older_form)

    @cached_property
    def _older_form(self) -> dict[str, Any]:
        spec, older_spec = self._spec, self.to_legacy_request_spec_dict()
        older_spec["instance_type"] = Fields(older_spec["instance_type"])
        form = {
            "context": self.context,
            "config_options": {},
            "request_spec": older_spec,
            "instance_type": older_spec["instance_type"],
            "project_id": spec.project_id,
            "scheduler_hints": {name: spec.get_scheduler_hint(name) for name in spec.scheduler_hints},
            **{name: list(getattr(spec, name)) for name in ("ignore_hosts", "force_hosts", "force_nodes")},
        }
        if spec.retry:
            tried = [[node.host, node.hypervisor_hostname] for node in spec.retry.hosts]
            form["retry"] = {"num_attempts": spec.retry.num_attempts, "hosts": tried}
        if group := self._fields.instance_group:
            form |= {f"group_{name}": set(group[name]) for name in ("hosts", "members", "policies")}
            form |= {"group_updated": True, "group_uuid": group.uuid}
        return form
