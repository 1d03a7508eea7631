"""What is checked before any worker starts."""

from contextlib import closing

import redis

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging.transport import check_broker
from scheduler_daemon.store.connection import Store


def check_servers(config: Config) -> list[str]:
    """Raise unless Redis and the broker can be used. Returns warnings about how Redis is set up."""
    with closing(Store(config.settings)) as store:
        store.run("catch_up", read_only=True)  # refuses a format that is too new
        warnings = [] if config.settings.store.url.startswith("memory://") else _durability_warnings(store)
    check_broker(config)
    return warnings


def _durability_warnings(store: Store) -> list[str]:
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
