from typing import Any

import msgspec
import redis

from scheduler_daemon.store.client import Store
from scheduler_daemon.store.connection import is_in_memory

_MOST_LISTED = 20


def store_problems(store: Store) -> list[str]:
    """List what needs an operator before the store's picture of the fleet can be trusted."""
    problems = store.scan("problems")
    reported = [
        f"The agent of {node}: {problem}"
        for node in store.get_many("nodes", sorted(problems))  # a retired node's agent may still write
        for problem in msgspec.json.decode(problems[node], type=list[str])
    ]
    if (more := len(reported) - _MOST_LISTED) > 0:
        reported[_MOST_LISTED:] = [f"Agents report {more} more problems"]
    return [*filter(None, [eviction_problem(store), store.get("meta", "save_error")]), *reported]


def eviction_problem(store: Store) -> str | None:
    info = _info(store) or {}
    if info.get("maxmemory") and (policy := info["maxmemory_policy"]).startswith("allkeys"):
        return f"Redis's maxmemory-policy is {policy}, so it may drop aggregates; set it to noeviction"
    return None


def store_warnings(store: Store) -> list[str]:
    if is_in_memory(store.settings.store):
        return []
    if (info := _info(store)) is None:
        return ["Redis does not allow INFO, so its eviction policy and its restarts cannot be checked"]
    warnings = []
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        warnings.append(f"Redis's maxmemory-policy is {policy}; set it to noeviction")
    if not info.get("aof_enabled"):
        warnings.append("Redis's appendonly is off, so a crash loses pending claims; turn it on")
    return warnings


def _info(store: Store) -> Any:
    with store.translating_errors():
        try:
            return store.redis.info()
        except redis.ResponseError:
            return None
