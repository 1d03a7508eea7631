"""Operators' changes are noted in the store, so that every daemon can log them wherever they were made."""

from typing import Any, NamedTuple

from scheduler_daemon.model.text import printable
from scheduler_daemon.store.client import Store

KEPT = 1000

_LONGEST_TEXT = 2000


class LoggedChange(NamedTuple):
    id: str
    who: str
    what: str

    @property
    def time(self) -> float:
        return int(self.id.partition("-")[0]) / 1000


def append(store: Store, who: str, what: str) -> None:
    fields: Any = {"who": _shortened(who), "what": _shortened(what)}
    with store.translating_errors():
        store.redis.xadd(store.key("operator_log"), fields, maxlen=KEPT, approximate=False)


def read_after(store: Store, last: str) -> list[LoggedChange]:
    with store.translating_errors():
        entries: Any = store.redis.xrange(store.key("operator_log"), last or "-")
    changes = (
        LoggedChange(id.decode(), each[b"who"].decode(), each[b"what"].decode()) for id, each in entries
    )
    return [each for each in changes if each.id != last]


def last_logged(store: Store, host: str) -> str:
    """Return the id of the last change that a daemon on this host has logged, or empty text."""
    return store.get("operator_log_positions", host)


def note_logged(store: Store, host: str, last: str) -> None:
    with store.translating_errors():
        store.redis.hset(store.key("operator_log_positions"), host, last)


def _shortened(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
