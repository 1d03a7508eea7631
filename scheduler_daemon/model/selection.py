"""The scheduler's answer."""

from msgspec import Struct


class Selection(Struct, frozen=True, kw_only=True):
    """A node for an instance: its primary, which is claimed, or an alternate, which is not."""

    host: str
    node: str
    node_uuid: str
    cell: str
    availability_zone: str | None = None
    resources: dict[str, int] | None = None  # None for a rebuild, which needs nothing new
    limits: dict[str, int] = {}
