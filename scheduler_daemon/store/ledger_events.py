from typing import NamedTuple

import msgspec

from scheduler_daemon.model.ledger_events import LedgerEvent
from scheduler_daemon.store.client import Store


class _Reply(NamedTuple):
    latest: int
    id: str = ""
    position: int = 0
    event: str = ""


class EventQueue:
    """Workers take turns at the store's ledger events. An event stays until it has been sent."""

    def __init__(self, store: Store, sender: str) -> None:
        self._store, self._sender = store, sender
        self._latest, self._taken, self._sent = 0, "", ""

    def take(self, *, stops: bool = False) -> LedgerEvent | None:
        """Turn events on, and return the oldest, unless another worker is sending or this one `stops`."""
        reply = self._store.run(
            "take_events",
            _Reply,
            sender=self._sender,
            seen=str(self._latest),
            sent=self._sent or None,
            stops=stops,
        )
        self._latest, self._taken, self._sent = reply.latest, reply.id, ""
        if not reply.event:
            return None
        event: LedgerEvent = msgspec.convert(
            {**msgspec.json.decode(reply.event), "position": reply.position}, LedgerEvent, strict=False
        )
        return event

    def note_sent(self) -> None:
        self._sent = self._taken
