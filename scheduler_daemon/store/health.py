"""What an operator should know about the store and about the agents that write to it."""

import msgspec
import redis

from scheduler_daemon.store.client import is_in_memory
from scheduler_daemon.store.connection import Store

_MOST_LISTED = 20


def store_problems(store: Store) -> list[str]:
    """List what needs an operator before the store's picture of the fleet can be trusted."""
    reported = [
        f"The agent of {node}: {problem}"
        for node, packed in sorted(store.scan("problems").items())
        for problem in msgspec.json.decode(packed, type=list[str])
    ]
    if (more := len(reported) - _MOST_LISTED) > 0:
        return [*reported[:_MOST_LISTED], f"Agents report {more} more problems"]
    return reported


def store_warnings(store: Store) -> list[str]:
    if is_in_memory(store.settings.store):
        return []
    with store.reaching():
        try:
            info = store.redis.info()
        except redis.ResponseError:
            return ["Redis does not allow INFO, so its eviction policy and persistence were not checked"]
    warnings = []
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        warnings.append(f"Redis's maxmemory-policy is {policy}, so it may evict claims; set it to noeviction")
    if not info.get("aof_enabled"):
        warnings.append(
            "Redis's persistence (appendonly) is off, so a crash loses claims and aggregates; turn it on"
        )
    return warnings
