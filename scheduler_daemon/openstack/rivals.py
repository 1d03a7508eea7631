import math
import secrets
import time

from scheduler_daemon.openstack.databases import Databases
from scheduler_daemon.openstack.provider_source import ProviderSource
from scheduler_daemon.openstack.reachability import Reachability
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.sync import best_other_copy, forget_copy

_SERVING = 1_000_000  # more than any score for what a copy reaches


class Rivals:
    """This compares what this copy reaches with what the other copies do."""

    def __init__(
        self, store: Store, databases: Databases, providers: ProviderSource, is_shadows: bool
    ) -> None:
        self._store, self._name = store, secrets.token_hex(8)
        self._standing = 0 if is_shadows else _SERVING
        self._patience = store.settings.nova_sync.lease_time / 2
        self._reachability = Reachability(databases, providers.placement, self._patience)
        self._due, self._outranked_since = 0.0, math.inf

    def outrank_this_copy(self, *, is_leading: bool) -> bool:
        """A leader gives way only to a lasting difference, since copies see an outage end moments apart."""
        if (now := time.monotonic()) >= self._due:
            score = self._standing + self._reachability.score()
            is_outranked = best_other_copy(self._store, self._name, score, self._patience / 2) > score
            self._outranked_since = min(self._outranked_since, now) if is_outranked else math.inf
            self._due = now + self._patience / 10
        return now - self._outranked_since >= self._patience * is_leading

    def leave(self) -> None:
        self._reachability.stop()
        forget_copy(self._store, self._name)
