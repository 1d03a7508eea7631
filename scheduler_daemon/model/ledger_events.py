"""Each event's `position` is one more than the last one's, unless events have been lost between them."""

from typing import Literal

from msgspec import Struct


class _Event(Struct, frozen=True, kw_only=True, tag_field="event", omit_defaults=True):
    position: int
    time: float  # seconds since 1970, by Redis's clock


class _ClaimEvent(_Event, frozen=True, kw_only=True):
    instance_uuid: str
    host: str
    node: str
    resources: dict[str, int]
    project_id: str | None = None


class ClaimCreated(_ClaimEvent, frozen=True, kw_only=True, tag="claim.created"):
    """Room is now held for the instance."""


class ClaimConfirmed(_ClaimEvent, frozen=True, kw_only=True, tag="claim.confirmed"):
    """The node has reported the instance, which ends its claim."""


class ClaimReleased(_ClaimEvent, frozen=True, kw_only=True, tag="claim.released"):
    """The claim was given up, was replaced by another, or was removed with its node or instance."""

    reason: Literal["released", "replaced", "removed"]


class ClaimExpired(_ClaimEvent, frozen=True, kw_only=True, tag="claim.expired"):
    """The claim's lease ended before its node reported the instance."""


class LedgerReset(_Event, frozen=True, kw_only=True, tag="ledger.reset"):
    """Claims may have changed with no event. Start again from a dump."""


LedgerEvent = ClaimCreated | ClaimConfirmed | ClaimReleased | ClaimExpired | LedgerReset
