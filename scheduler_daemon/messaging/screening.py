"""A request that is malformed, or whose answer could reach nobody, is dropped before it claims anything."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import amqp
from cachetools import TTLCache

from scheduler_daemon.formats.envelope import check_message
from scheduler_daemon.model.errors import InvalidRequest
from scheduler_daemon.model.text import printable

LOG = logging.getLogger(__name__)

_QUEUES_REMEMBERED, _SECONDS_REMEMBERED = 10_000, 10


class Screen:
    """`ask` is given a queue's name, and raises amqp.NotFound if there is no such queue."""

    def __init__(
        self, ask: Callable[[str], object] | None, refuse: Callable[[str, str | None, Exception], object]
    ) -> None:
        self._ask, self._refuse = ask, refuse
        self._existing = TTLCache[str, bool](_QUEUES_REMEMBERED, _SECONDS_REMEMBERED)

    def admits(self, body: bytes | str, properties: Mapping[str, Any]) -> bool:
        problem, queue, msg_id, request_id = check_message(body, properties)
        is_heard = bool(queue) and self._exists(queue or "")
        if queue and not (problem or is_heard):
            problem = f"its reply queue {queue!r} does not exist"
        if not problem:
            return True
        about = f"the message {request_id[:80]}" if request_id else "a message"
        LOG.warning("Ignoring %s, since %s", printable(about), printable(problem))
        if queue and is_heard:
            with suppress(Exception):  # the log has the cause
                self._refuse(queue, msg_id, InvalidRequest(f"Invalid request: {problem}"))
        return False

    def _exists(self, queue: str) -> bool:
        if self._ask and queue not in self._existing:
            try:
                self._ask(queue)
            except amqp.NotFound:
                return False
            except Exception:  # the queue is exclusive to its caller, or the broker will not say
                LOG.debug("Taking the reply queue %r to exist", queue, exc_info=True)
            self._existing[queue] = True
        return True
