from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from scheduler_daemon.model.context import Context
from scheduler_daemon.model.errors import RequestSuperseded
from scheduler_daemon.model.ledger import Plan, Refusal
from scheduler_daemon.model.request import SHARING_KEYS, RequestSpec, SelectCall
from scheduler_daemon.model.sharing import over_quota, used_up
from scheduler_daemon.store.boot_records import pack_request
from scheduler_daemon.store.client import Command, Store
from scheduler_daemon.store.digests import digest_of

_RELEASE_BATCH = 250  # in one script, which keeps Redis free for others
_SHARED_IMAGE_BYTES = 256  # a batch with more than this of image properties stores them once


class ClaimRefused(Refusal):
    """The fleet is no longer as the plan assumed. Nothing was written."""


class AggregatesChanged(ClaimRefused):
    """Some aggregate has changed since the plan was made, though perhaps none that bears on it."""


class _ClaimReply(NamedTuple):
    refusal: str = ""
    node: str = ""  # or the project or reservation whose limit it is
    resource_class: str = ""
    limit: int = 0
    held: int = 0
    asked: int = 0


class Origin(msgspec.Struct, frozen=True, omit_defaults=True):
    """A claim remembers which call made it, so that a late one cannot undo it."""

    id: str  # a digest of the request id
    sender: str = ""
    sequence: int = 0

    @classmethod
    def of(cls, context: Context) -> Self:
        sender = digest_of(context.sender) if context.sender and context.sequence else ""
        return cls(digest_of(context.request_id), sender, context.sequence if sender else 0)


@dataclass(frozen=True)
class Claimant:
    """The store knows a request by these digests when it comes again."""

    digest: str  # of the arguments
    request: str  # of those and the request id
    origin: Origin
    is_direct: bool

    @classmethod
    def of_select(cls, call: SelectCall, context: Context) -> Self:
        digest = _digest_of_call(call)
        return cls(digest, digest_of(digest, context.request_id), Origin.of(context), is_direct=False)

    @classmethod
    def of_direct_claim(cls, call: SelectCall, context: Context, node_uuid: str) -> Self:
        digest = _digest_of_call(call, node_uuid)
        return cls(digest, digest_of(digest, context.request_id), Origin.of(context), is_direct=True)


def _digest_of_call(call: SelectCall, *more: str) -> str:
    """Stored claims have digests that lack the networks and unused keys, and a repeat must still match."""
    unused = (key for key in SHARING_KEYS if not getattr(call.spec, key))
    spec = replace(call.spec, requested_networks=msgspec.UNSET, **dict.fromkeys(unused, msgspec.UNSET))
    return digest_of(spec, call.instance_uuids, *more)


class Provenance(NamedTuple):
    """A claim's instances remember these."""

    spec: RequestSpec
    policy: str  # its version


def claim(
    store: Store,
    plan: Plan,
    claimant: Claimant,
    then: Command | None = None,
    provenance: Provenance | None = None,
) -> None:
    """Claim the whole plan, or raise ClaimRefused. `then` is sent in the same round trip."""
    properties, shared = "", dict[str, object]()
    if len(plan.placements) > 1:
        properties = msgspec.json.encode(plan.placements[0].instance.image_properties).decode()
    if len(properties) > _SHARED_IMAGE_BYTES:
        bare = [
            replace(each, instance=replace(each.instance, image_properties={})) for each in plan.placements
        ]
        plan = replace(plan, placements=bare)
        shared = {"image": digest_of(properties), "image_properties": properties}
    caller = {"digest": claimant.digest, "request": claimant.request, "origin": claimant.origin}
    if provenance:
        shared |= {"booted_with": pack_request(provenance.spec)._asdict(), "policy": provenance.policy}
    reply = store.run("claim", _ClaimReply, then, plan=plan, direct=claimant.is_direct, **caller, **shared)
    if reply.refusal == "late":
        raise RequestSuperseded(
            "This request arrived after a later one for its instance; nothing was claimed"
        )
    if reply.resource_class:
        raise (over_quota if reply.refusal == "over quota" else used_up)(*reply[1:])
    if reply.refusal:
        kind = AggregatesChanged if reply.refusal == "aggregates changed" else ClaimRefused
        raise kind(reply.refusal, reply.node and repr(reply.node))


def note_refused(store: Store, claimant: Claimant) -> None:
    """Remember that a direct claim has had its answer, so that a copy cannot replace the next claim."""
    store.run("release", int, instances=[], request=claimant.request)


def release(
    store: Store,
    instance_uuids: list[str],
    context: Context | None = None,
    *,
    only_of: Claimant | None = None,
) -> int:
    """Drop these instances' claims, and count them. With its `context`, a late call spares later ones."""
    count, digest = 0, only_of and only_of.digest
    for start in range(0, len(instance_uuids), _RELEASE_BATCH):
        uuids = instance_uuids[start : start + _RELEASE_BATCH]
        caller = (
            {"origin": Origin.of(context), "request": digest_of(uuids, context.request_id)} if context else {}
        )
        count += store.run("release", int, instances=uuids, digest=digest, **caller)
    return count
