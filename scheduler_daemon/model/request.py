"""The names are those of Nova's RequestSpec, where it has them."""

from collections.abc import Mapping
from itertools import filterfalse
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, ValidationError, convert, field
from msgspec.structs import force_setattr, replace

from scheduler_daemon.model.errors import InvalidField
from scheduler_daemon.model.fields import (
    MAX_INSTANCES,
    Amount,
    InstanceCount,
    Label,
    Name,
    Positive,
    Reading,
    Signed,
    Symbol,
    Uuid,
    as_list,
    canonical_json,
    derived_uuid,
    is_uuid,
    lowercase_uuid,
    require_distinct,
)
from scheduler_daemon.model.image_properties import canonical_properties
from scheduler_daemon.model.node import Instance

INSTANCE_HINTS = ("same_host", "different_host")
GroupPolicy = Literal["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]
InstanceUuids = Annotated[list[Uuid], Meta(min_length=1, max_length=MAX_INSTANCES)]


class Flavor(Struct, frozen=True, kw_only=True):
    name: Label = ""
    vcpus: Amount
    memory_mb: Amount
    root_gb: Amount = 0
    ephemeral_gb: Amount = 0
    swap: Amount = 0
    extra_specs: dict[str, str] = {}
    # The rest decides nothing; plugins and notifications see it.
    id: Signed = 0
    flavorid: Label = ""
    rxtx_factor: Reading = 1.0
    vcpu_weight: Signed = 0
    disabled: bool = False
    is_public: bool = True
    projects: list[str] = []
    description: str | None = None
    created_at: str | None = None
    updated_at: str | None = None
    deleted_at: str | None = None
    deleted: bool = False


class Image(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An image's metadata leaves out `direct_url`, which can hold a store's password."""

    id: str | None = None
    name: str | None = None
    disk_format: str | None = None
    properties: dict[str, Any] = {}
    status: str | None = None
    visibility: str | None = None
    protected: bool | None = None
    checksum: str | None = None
    owner: str | None = None
    size: int | None = None
    virtual_size: int | None = None
    container_format: str | None = None
    created_at: str | None = None
    updated_at: str | None = None
    tags: list[str] | None = None
    min_ram: int | None = None
    min_disk: int | None = None

    def __post_init__(self) -> None:
        if self.properties:
            if not isinstance(self.properties, Mapping) or not all(
                isinstance(key, str) for key in self.properties
            ):
                raise InvalidField("properties: expected a mapping whose keys are text")
            force_setattr(self, "properties", canonical_properties(self.properties))

    def text_properties(self) -> dict[str, str]:
        return {key: str(value) for key, value in self.properties.items()}


class GroupRules(Struct, frozen=True, omit_defaults=True):
    max_server_per_host: Positive | None = None
    spread_by: Name | None = None  # an aggregate key, such as rack, each of whose values is a domain
    max_server_per_domain: Positive | None = None
    within: Name | None = None  # an aggregate key; all the members share one of its domains

    def __post_init__(self) -> None:
        if self.max_server_per_domain and not self.spread_by:
            raise InvalidField("max_server_per_domain needs spread_by")


def _as_rules(rules: object) -> GroupRules:
    given = rules or {}
    if not isinstance(given, Mapping):
        raise InvalidField("rules: expected GroupRules or a mapping")
    for key in given.keys() - GroupRules.__struct_fields__:
        raise InvalidField(f"rules: unknown key {key!r}; expected {', '.join(GroupRules.__struct_fields__)}")
    try:
        return convert(dict(given), GroupRules, strict=False)  # Nova keeps the numbers as text
    except ValidationError as error:
        raise InvalidField(f"rules: {error}") from None


class HardPolicy(Struct, frozen=True, omit_defaults=True):
    """The store remembers this of a group, so that `audit` can check it."""

    uuid: Uuid
    policy: Literal["affinity", "anti-affinity"]
    rules: GroupRules = field(default_factory=GroupRules)

    def __post_init__(self) -> None:
        force_setattr(self, "uuid", self.uuid.lower())


class ServerGroup(Struct, frozen=True, kw_only=True):
    """A group's members are those listed here, and those claimed or reported under its UUID."""

    policy: GroupPolicy
    uuid: Uuid | None = None
    rules: GroupRules = field(default_factory=GroupRules)
    members: list[Uuid] = []
    hosts: list[Name] = []
    name: str | None = None
    project_id: str | None = None
    user_id: str | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "uuid", lowercase_uuid(self.uuid))
        force_setattr(self, "members", list(map(lowercase_uuid, as_list(self.members or ()))))
        if not isinstance(self.rules, GroupRules):
            force_setattr(self, "rules", _as_rules(self.rules))
        if self.rules.spread_by and self.policy != "anti-affinity":
            raise InvalidField("rules.spread_by needs the policy anti-affinity")
        if self.rules.within and self.policy != "affinity":
            raise InvalidField("rules.within needs the policy affinity")

    @property
    def policies(self) -> list[str]:
        return [self.policy]

    @property
    def shares_a_host(self) -> bool:
        return self.policy == "affinity" and not self.rules.within

    @property
    def domain_key(self) -> str:
        """This is the aggregate key that the group's rules name, or empty text."""
        return self.rules.spread_by or self.rules.within or ""

    @property
    def most_on_a_host(self) -> int:
        return self.rules.max_server_per_host or 1


class Cell(Struct, frozen=True, kw_only=True):
    """A cell leaves out the connection URLs that Nova sends with it."""

    uuid: Uuid
    name: str | None = None
    disabled: bool = False

    def __post_init__(self) -> None:
        force_setattr(self, "uuid", lowercase_uuid(self.uuid))


class Destination(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The instance must go here. Unlike a forced host, a destination still faces the filters."""

    host: Label | None = None
    node: Label | None = None
    cell: Cell | None = None
    allow_cross_cell_move: bool = False
    aggregates: list[str] = []  # each item is UUIDs joined by commas; a host needs one from each item
    forbidden_aggregates: list[str] = []
    aggregate_nodes: dict[str, list[str]] = {}  # for any of `aggregates` that only Placement has, by UUID

    def __post_init__(self) -> None:
        required = _aggregate_uuids("aggregates", self.aggregates)
        forbidden = _aggregate_uuids("forbidden_aggregates", self.forbidden_aggregates)
        force_setattr(self, "aggregates", list(map(",".join, required)))
        force_setattr(self, "forbidden_aggregates", [uuid for item in forbidden for uuid in item])


def _aggregate_uuids(name: str, items: object) -> list[list[str]]:
    """Return the UUIDs in each item. A name would match no aggregate, and so would forbid none."""
    found = []
    for item in as_list(items or ()):
        found.append([text.strip() for text in ",".join(map(str, as_list(item))).split(",")])
        for text in filterfalse(is_uuid, found[-1]):
            raise InvalidField(
                f"{name}: expected an aggregate's UUID, as `schedctl aggregate show NAME` gives it,"
                f" got {text[:64]!r}"
            )
    return found


class TriedNode(Struct, frozen=True, kw_only=True):
    host: str | None = None
    hypervisor_hostname: str | None = None


class Retry(Struct, frozen=True, kw_only=True):
    num_attempts: Amount = 0
    hosts: list[TriedNode] = []


class RequestLevelParams(Struct, frozen=True, kw_only=True, omit_defaults=True):
    root_required: list[Symbol] = []
    root_forbidden: list[Symbol] = []
    same_subtree: list[list[str]] = []


class NetworkMetadata(Struct, frozen=True, kw_only=True):
    physnets: list[Name] = []
    tunneled: bool = False


class NetworkRequest(Struct, frozen=True, kw_only=True, omit_defaults=True):
    network_id: Label | None = None
    port_id: Label | None = None


class RequestSpec(Struct, frozen=True, kw_only=True):
    flavor: Flavor
    image: Image = field(default_factory=Image)
    instance_uuid: Uuid | None = None
    num_instances: InstanceCount = 1
    project_id: Label | None = None
    user_id: Label | None = None
    availability_zone: Label | None = None
    instance_group: ServerGroup | None = None
    scheduler_hints: dict[str, list[str]] = {}
    ignore_hosts: list[Name] = []
    force_hosts: list[Name] = []
    force_nodes: list[Name] = []
    requested_destination: Destination | None = None
    retry: Retry | None = None
    is_bfv: bool = False
    request_level_params: RequestLevelParams = field(default_factory=RequestLevelParams)
    security_groups: list[str] = []
    numa_topology: dict[str, Any] | None = None
    pci_requests: list[dict[str, Any]] = []
    requested_resources: list[dict[str, Any]] = []
    network_metadata: NetworkMetadata | None = None
    requested_networks: list[NetworkRequest] = []
    # Nova has none of these.
    preemptible: bool = False
    preempt: bool = False
    reservation: Name | None = None

    def __post_init__(self) -> None:
        force_setattr(self, "instance_uuid", lowercase_uuid(self.instance_uuid))
        if self.preemptible and self.reservation:
            raise InvalidField("a preemptible instance cannot draw on a reservation; it borrows idle room")
        # Nova's API takes no rules of ours for a group, but it does pass any hint on.
        group, hints = self.instance_group, self.scheduler_hints
        if not (isinstance(hints, dict) and isinstance(group, ServerGroup | None)):
            return  # the client parses such a spec before it sends it
        keys = list(map(str, as_list(hints.get("spread_by") or ())))
        if keys and not (group and group.rules.spread_by):
            if not group or group.policy != "anti-affinity" or len(keys) > 1 or not 0 < len(keys[0]) <= 255:
                raise InvalidField("the hint spread_by takes one aggregate key, and an anti-affinity group")
            force_setattr(
                self, "instance_group", replace(group, rules=replace(group.rules, spread_by=keys[0]))
            )

    def get_scheduler_hint(self, hint_name: str, default: Any = None) -> Any:
        """Return a hint's one value, or a list if it has several."""
        values = self.scheduler_hints.get(hint_name)
        if values is None:
            return default
        return values[0] if len(values) == 1 else list(values)

    def instance(self, uuid: str, resources: Mapping[str, int]) -> Instance:
        return Instance(
            uuid, dict(resources), self.group_uuid, self.flavor.name, self.image.text_properties()
        )

    @property
    def group_uuid(self) -> str | None:
        """A group that has only a name is known by that name within its project."""
        if not (group := self.instance_group):
            return None
        if group.uuid or not group.name:
            return group.uuid
        return derived_uuid(
            "group", canonical_json([group.project_id or self.project_id or "", group.name]).decode()
        )

    @property
    def is_rebuild(self) -> bool:
        return self.scheduler_hints.get("_nova_check_type") == ["rebuild"]

    @property
    def is_new_to_nova(self) -> bool:
        """Nova names the cell of any instance that exists, and most often rules its host out."""
        return not (self.ignore_hosts or (self.requested_destination and self.requested_destination.cell))

    @property
    def names_its_host(self) -> bool:
        destination = self.requested_destination
        return bool(
            self.force_hosts or self.force_nodes or (destination and (destination.host or destination.node))
        )

    @property
    def skips_filters(self) -> bool:
        forced = bool(self.force_hosts or self.force_nodes)
        return forced and not self.scheduler_hints.get("_nova_check_type")


SHARING_KEYS = ("preemptible", "preempt", "reservation")


def leading_its_group(spec: RequestSpec) -> RequestSpec:
    """Return the request of an affinity group's first member to move, which the others will follow."""
    group = spec.instance_group
    is_affinity = group and group.policy == "affinity"
    return (
        replace(spec, instance_group=replace(group, policy="soft-affinity", rules=GroupRules()))
        if group and is_affinity
        else spec
    )


class SelectCall(Struct, frozen=True):
    """These are the arguments of `select_destinations`. Without `instance_uuids` it claims nothing."""

    spec: RequestSpec
    instance_uuids: InstanceUuids | None = None
    return_objects: bool = True
    return_alternates: bool = True

    def __post_init__(self) -> None:
        if self.instance_uuids:
            force_setattr(self, "instance_uuids", list(map(lowercase_uuid, self.instance_uuids)))
            require_distinct("instance_uuids:", self.instance_uuids)

    @property
    def claims(self) -> bool:
        return self.instance_uuids is not None and not self.spec.is_rebuild

    def mentioned_instances(self) -> list[str]:
        """List the instances whose locations can matter to this call."""
        hints, group = self.spec.scheduler_hints, self.spec.instance_group
        hinted = (uuid.lower() for hint in INSTANCE_HINTS for uuid in hints.get(hint, ()))
        return list({*self.instances, *hinted, *(group.members if group else ())})

    @property
    def instances(self) -> list[str]:
        """Each instance to place has an identifier, which is made up where the call names none."""
        if self.instance_uuids is not None:
            return self.instance_uuids
        unnamed = [f"unnamed-{number}" for number in range(self.spec.num_instances)]
        return [self.spec.instance_uuid or unnamed[0], *unnamed[1:]]


class ReplyTo(Struct, frozen=True):
    topic: Annotated[str, Meta(min_length=1, max_length=120, description="text of 1 to 120 characters")]
    server: Annotated[str, Meta(max_length=120, description="text of up to 120 characters")] | None = None
