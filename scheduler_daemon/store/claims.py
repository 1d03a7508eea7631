import hashlib
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from scheduler_daemon.model.context import Context
from scheduler_daemon.model.fields import canonical_json
from scheduler_daemon.model.ledger import Plan, Refusal
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.store.client import Command, Store

_RELEASE_BATCH = 250  # in one script, which keeps Redis free for others
_SHARED_IMAGE_BYTES = 256  # a batch with more than this of image properties stores them once


class ClaimRefused(Refusal):
    """The fleet is no longer as the plan assumed. Nothing was written."""


class AggregatesChanged(ClaimRefused):
    """Some aggregate has changed since the plan was made, though perhaps none that bears on it."""


class _ClaimReply(NamedTuple):
    refusal: str = ""
    node: str = ""


def digest_of(*values: object) -> str:
    return hashlib.blake2b(canonical_json(values), digest_size=12).hexdigest()


@dataclass(frozen=True)
class Claimant:
    """The store knows a request by these digests when it comes again."""

    digest: str  # of the arguments
    request: str | None  # of those and the request id; None for `claim`, which has no such memory

    @classmethod
    def of_select(cls, call: SelectCall, context: Context) -> Self:
        digest = digest_of(call.spec, call.instance_uuids)
        return cls(digest, digest_of(digest, context.request_id))

    @classmethod
    def of_direct_claim(cls, call: SelectCall, node_uuid: str) -> Self:
        return cls(digest_of(call.spec, call.instance_uuids, node_uuid), None)


def claim(store: Store, plan: Plan, claimant: Claimant, then: Command | None = None) -> None:
    """Claim the whole plan, or raise ClaimRefused. `then` is sent in the same round trip."""
    properties, shared = "", {}
    if len(plan.placements) > 1:
        properties = msgspec.json.encode(plan.placements[0].instance.image_properties).decode()
    if len(properties) > _SHARED_IMAGE_BYTES:
        bare = [
            replace(each, instance=replace(each.instance, image_properties={})) for each in plan.placements
        ]
        plan = replace(plan, placements=bare)
        shared = {"image": digest_of(properties), "image_properties": properties}
    digest, request = claimant.digest, claimant.request
    reply = store.run(
        "claim", _ClaimReply, then, plan=plan, digest=digest, request=request, direct=not request, **shared
    )
    if reply.refusal:
        kind = AggregatesChanged if reply.refusal == "aggregates changed" else ClaimRefused
        raise kind(reply.refusal, reply.node and repr(reply.node))


def release(store: Store, instance_uuids: list[str]) -> int:
    """Drop these instances' claims, and return how many there were."""
    starts = range(0, len(instance_uuids), _RELEASE_BATCH)
    return sum(store.run("release", int, instances=instance_uuids[at : at + _RELEASE_BATCH]) for at in starts)
