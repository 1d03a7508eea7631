import secrets
import threading

from scheduler_daemon.messaging.hooks import Stamped
from scheduler_daemon.messaging.notification_sender import Sender
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.ledger_events import EventQueue

RELAY_SECONDS = 0.1


class EventRelay:
    """The relay sends the store's ledger events in order, and drops each only once the broker has it."""

    def __init__(self, store: Store, sender: Sender, worker: str) -> None:
        self._queue, self._sender = EventQueue(store, f"{worker}:{secrets.token_hex(4)}"), sender
        self._stamped: list[Stamped] = []
        self._notifiers = sender.notifiers_into(self._stamped.append)
        self._is_stopping, self._lock = False, threading.Lock()

    def turn_on(self) -> None:
        """Call this before the worker's first claim, so that it has an event."""
        self._queue.take(stops=True)

    def relay(self) -> None:
        with self._lock:
            while event := self._queue.take(stops=self._is_stopping):
                self._stamped.clear()
                self._notifiers.tell(event)
                for message in self._stamped:
                    self._sender.send_now(message)
                self._queue.note_sent()

    def stop(self) -> None:
        """Finish the event that is being sent, and leave the rest to other workers or the next start."""
        self._is_stopping = True
        self.relay()
