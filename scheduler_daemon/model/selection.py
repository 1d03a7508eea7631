from msgspec import Struct

from scheduler_daemon.model.request import NetworkMetadata


class NumaLimits(Struct, frozen=True):
    cpu_allocation_ratio: float
    ram_allocation_ratio: float
    network_metadata: NetworkMetadata | None = None


class Selection(Struct, frozen=True, kw_only=True):
    """A selection is an instance's primary node, which is claimed, or an alternate, which is not."""

    host: str
    node: str
    node_uuid: str
    cell: str
    availability_zone: str | None = None
    resources: dict[str, int] | None = None  # None for a rebuild, which needs nothing new
    limits: dict[str, int] = {}
    # Both are empty where the node's own inventory serves a request with no numbered groups.
    allocations: dict[str, dict[str, int]] = {}  # by provider UUID
    mappings: dict[str, list[str]] = {}  # by request group, its providers' UUIDs
    numa_limits: NumaLimits | None = None
    evict: list[str] = []  # the instances that the caller must stop first
