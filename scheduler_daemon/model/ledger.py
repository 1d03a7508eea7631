"""The engine and the store's scripts exchange these records."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.sharing import Account, ReservedRoom

# The pool that counts a node's instances. Resource classes are in capitals, so it meets none of them.
INSTANCE_POOL = "instances"


class NodeState(Struct, frozen=True, kw_only=True):
    host: str = ""
    uuid: str = ""  # empty for a retired node, which has a state but no report
    shape: str = ""  # changes with the inventory, traits and capabilities
    up: bool = True
    agent: bool = False
    disabled: bool = False
    forced_down: bool = False
    reason: str = ""  # why an operator disabled it
    failed_at: int = 0  # when failed_builds last rose, in seconds since 1970; 0 if unknown
    reported: dict[str, int] = {}
    pending: dict[str, int] = {}  # what claims hold beyond what is reported
    claims: int = 0
    reserved: dict[str, ReservedRoom] = {}  # by reservation


class Claim(Struct, frozen=True, omit_defaults=True, gc=False):
    node: str
    instance: Instance
    digest: str = ""  # of the request that made it
    parts: dict[str, int] = {}  # see Layout.parts_of
    mappings: dict[str, list[str]] = {}  # by request group, the providers that serve it; "" is the node
    adds: bool = False  # to what the node reports of the instance, as Placement counts a resize in place
    image: str = ""  # the key of its image's properties in the table `images`, if a batch shares them
    evict: list[str] = []  # its request's victims on this node, less those that are gone


class ListedInstance(Struct, frozen=True, gc=False):
    uuid: str
    resources: dict[str, int]
    parts: dict[str, int] = {}
    project_id: str = ""
    preemptible: bool | None = None
    reservation: str = ""


class PlannedClaim(Struct, frozen=True, omit_defaults=True):
    node: str
    instance: Instance
    shape: str = ""
    limits: dict[str, int] = {}  # by pool
    renews: bool = False  # the same request already holds this claim
    parts: dict[str, int] = {}
    mappings: dict[str, list[str]] = {}
    adds: bool = False
    evict: list[str] = []

    @classmethod
    def renewing(cls, claim: Claim) -> "PlannedClaim":
        return cls(
            claim.node,
            claim.instance,
            renews=True,
            mappings=claim.mappings,
            adds=claim.adds,
            evict=claim.evict,
        )

    def as_claim(self) -> Claim:
        return Claim(self.node, self.instance, parts=self.parts, adds=self.adds, evict=self.evict)


class GroupGuard(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A hard policy allows `most` members on a host, or with no `most`, only the group's hosts."""

    uuid: str | None = None
    members: list[str] = []
    hosts: list[str] = []
    dead_hosts: dict[str, bool] = {}  # among `hosts`
    most: int | None = None
    evacuates: bool = False  # under affinity, an instance that exists need not join members on dead hosts
    most_in_domain: int | None = None
    within: bool = False  # the members share a domain, and need not share a host
    domains: dict[str, list[str]] = {}  # of each host that the plan knew to hold a member, or chose
    policy: str | None = None  # a packed HardPolicy, which the store keeps


class Draw(Struct, frozen=True):
    name: str  # of a reservation
    limits: dict[str, int]  # by class, what all its instances may hold


class Plan(Struct, frozen=True, omit_defaults=True):
    placements: list[PlannedClaim]
    aggregates_version: str
    group: GroupGuard | None = None
    draw: Draw | None = None
    borrows: bool = False  # it may take reserved room that is idle


class InstanceLocations(Struct, frozen=True):
    reported: Mapping[str, Sequence[str]] = {}  # by instance, the nodes that list it, the latest first
    members: Sequence[str] = ()  # claimed or reported under the group's UUID
    settled: Mapping[str, str] = {}  # this request's ended claims: the node that confirmed, or ""
    now: float = 0.0  # the store's clock
    # By project. A worker asks only for the request's own.
    quotas: Mapping[str, Mapping[str, int]] = {}
    accounts: Mapping[str, Account] = {}


class Refusal(Exception):
    """A plan did not hold, and another may. Only `reason` reaches the caller; `detail` may name nodes."""

    def __init__(self, reason: str, detail: str = "") -> None:
        super().__init__(f"{reason} ({detail})" if detail else reason)
        self.reason = reason
