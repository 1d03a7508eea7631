"""Scheduling stops after Redis has lost operators' data, and goes on once all of it is back."""

from msgspec import structs

from scheduler_daemon.store.aggregates import read_aggregates
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.digests import digest_of
from scheduler_daemon.store.mirror import decode_state
from scheduler_daemon.store.quotas import read_quotas
from scheduler_daemon.store.reservations import read_reservations


def has_lost_data(store: Store) -> bool:
    return bool(store.get("meta", "lost"))


def resume(store: Store) -> bool:
    """Let scheduling go on with what the store holds, and return whether it had stopped."""
    return store.run("resume", bool)


def record_fingerprint(store: Store) -> str:
    """Store a digest of what restricts placement, and return the revision that it describes.

    Daemons and agents remember the digest. After a loss, scheduling stops until the store has it again.
    """
    revision = store.get("meta", "revision")
    aggregates = [
        structs.replace(each, hosts=sorted({*each.hosts})) for each in read_aggregates(store).values()
    ]
    with store.translating_errors():
        curated = [name.decode() for name in store.redis.sscan_iter(store.key("curated"), count=1000)]
    states = {node: decode_state(packed) for node, packed in store.get_many("states", curated).items()}
    withheld = sorted(node for node, state in states.items() if state.disabled or state.forced_down)
    # Agents take hand-written nodes over without a revision, so those count only where there is nothing else.
    # Nor do places count, which daemons find again. Without quotas or reservations, it is release 1's digest.
    promised = [structs.replace(each, places=[]) for each in read_reservations(store)]
    limits = [*read_quotas(store).items(), *promised]
    digest = (
        digest_of(aggregates, withheld, *limits)
        if aggregates or withheld or limits
        else digest_of(sorted(curated))
    )
    store.run("fingerprint", int, revision=revision, fingerprint=digest)
    return revision
