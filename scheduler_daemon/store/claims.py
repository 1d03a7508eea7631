"""Making a plan true, and giving claims up."""

import hashlib
from dataclasses import dataclass
from typing import Self

from scheduler_daemon.model.context import Context
from scheduler_daemon.model.fields import canonical_json
from scheduler_daemon.model.ledger import Plan
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.store.connection import Command, Store

_RELEASE_BATCH = 250  # in one script, which keeps Redis free for others


class ClaimRefused(Exception):
    """The fleet is no longer as the plan assumed. Nothing was written."""

    def __init__(self, why: str, node: str) -> None:
        super().__init__(f"{why} ({node!r})" if node else why)


def digest_of(*values: object) -> str:
    return hashlib.blake2b(canonical_json(values), digest_size=12).hexdigest()


@dataclass(frozen=True)
class Claimant:
    """How the store knows a request when it comes again."""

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
    direct = claimant.request is None
    if refusal := store.run(
        "claim", then, plan=plan, digest=claimant.digest, request=claimant.request, direct=direct
    ):
        raise ClaimRefused(*(part.decode() for part in refusal))


def release(store: Store, instance_uuids: list[str]) -> int:
    """Returns how many claims there were."""
    starts = range(0, len(instance_uuids), _RELEASE_BATCH)
    return sum(store.run("release", instances=instance_uuids[at : at + _RELEASE_BATCH]) for at in starts)
