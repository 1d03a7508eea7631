"""Delivery is at most once and in order, and drops are counted."""

import logging
import multiprocessing
import os
import queue
import signal
import socket
import struct
import threading
import time
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from scheduler_daemon.conf.config import Config
from scheduler_daemon.messaging.hooks import (
    QueueingTransport,
    Stamped,
    drop_oldest,
    flush_kafka,
    report_kafkas_losses,
    send_stamped,
)
from scheduler_daemon.messaging.notifications import Notifiers
from scheduler_daemon.messaging.queues import abandoned_queues
from scheduler_daemon.messaging.transport import notification_transport, with_timeout
from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords, printable
from scheduler_daemon.monitoring.tally import Tally

LOG = logging.getLogger(__name__)

_LOOK_SECONDS = 5
_FLUSH_SECONDS = 10
_HUNG_SECONDS = 1  # for which the pipe to the child has been full
_SECONDS_BETWEEN_WARNINGS = 60
_Queue = queue.SimpleQueue[Stamped | None]


class Sender:
    """Send notifications in the background. Each topic has a thread, so that none delays another."""

    def __init__(self, config: Config, tally: Tally) -> None:
        self._config, self._tally, self._transport = config, tally, notification_transport(config)
        self.notifiers = self.notifiers_into(self.put)
        self._waiting: dict[str, _Queue] = {}  # by topic
        self._threads: list[threading.Thread] = []
        self._abandoned: Container[str] = ()  # the topics whose messages are dropped
        self._next_warning = self._next_look = 0.0
        report_kafkas_losses(self._transport, self._drop)

    def notifiers_into(self, put: Callable[[Stamped], None]) -> Notifiers:
        return Notifiers(self._config, QueueingTransport(self._transport, put))

    def send_now(self, message: Stamped) -> None:
        """Send from this thread, or raise SchedulerUnavailable. Even `max_unread` does not hold it back."""
        try:
            if self._is_abandoned(message.topic):  # other queues may be bound to the topic
                drop_oldest(self._transport, message.topic)
                self._drop(f"nothing consumes {message.topic}, so its oldest make way for ledger events")
            send_stamped(self._transport, message)
        except Exception as error:
            raise SchedulerUnavailable(f"The broker is unavailable: {type(error).__name__}") from None

    def put(self, message: Stamped) -> None:
        if (waiting := self._waiting.setdefault(message.topic, new := _Queue())) is new:
            thread = threading.Thread(target=self._send_all, args=[message.topic], daemon=True)
            thread.start()
            self._threads.append(thread)
        if waiting.qsize() >= self._config.settings.notifications.max_backlog:
            self._drop("the broker is not taking them")
        else:
            waiting.put(message)

    def close(self) -> None:
        deadline, queues = time.monotonic() + _FLUSH_SECONDS, list(self._waiting.values())
        for waiting in queues:
            waiting.put(None)
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        flush_kafka(self._transport, max(deadline - time.monotonic(), 0))
        if left := sum(waiting.qsize() for waiting in queues):
            self._next_warning = 0
            self._drop("the worker is stopping", left)
        else:
            self._transport.cleanup()

    def _send_all(self, topic: str) -> None:
        for message in iter(self._waiting[topic].get, None):
            if self._is_abandoned(topic):
                self._drop(f"nothing consumes {topic}, which has reached [notifications] max_unread")
                continue
            try:
                send_stamped(self._transport, message)
            except Exception as error:
                self._drop(f"{topic}: {type(error).__name__}: {error}")

    def _is_abandoned(self, topic: str) -> bool:
        if time.monotonic() >= self._next_look:
            with suppress(Exception):  # the broker is away, or is no RabbitMQ; the last look stands
                self._abandoned = with_timeout(
                    _LOOK_SECONDS, partial(abandoned_queues, self._config, self._transport)
                )
            self._next_look = time.monotonic() + _LOOK_SECONDS
        return topic in self._abandoned

    def _drop(self, why: str, count: int = 1) -> None:
        self._tally.add("dropped_notifications", amount=count)
        if time.monotonic() >= self._next_warning:
            self._next_warning = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            total = self._tally.read()["dropped_notifications", ""]
            LOG.warning("Dropping notifications, %d so far: %s", total, printable(mask_passwords(why)))


class ForkedSender(Sender):
    """Send from a child process, since sending threads would hold the worker's GIL a fifth of the time.

    It forks, so create it before the worker starts any thread.
    """

    def __init__(self, config: Config, tally: Tally) -> None:
        super().__init__(config, tally)
        tally.add("dropped_notifications", amount=0)  # so that both processes know its cell
        reader, self._pipe = multiprocessing.Pipe()
        with socket.socket(fileno=os.dup(self._pipe.fileno())) as link:
            link.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", _HUNG_SECONDS, 0))
        self._lock = threading.Lock()
        self._child = multiprocessing.get_context("fork").Process(target=self._serve, args=[reader])
        self._child.start()
        reader.close()

    def put(self, message: Stamped) -> None:
        with self._lock:
            try:
                self._pipe.send(message)
            except OSError:
                if not self._pipe.closed:
                    LOG.error("The sender of notifications died or hangs; the worker now sends them")
                self._pipe.close()
                super().put(message)

    def close(self) -> None:
        self._pipe.close()
        super().close()
        self._child.join(_FLUSH_SECONDS + 1)
        self._child.kill()

    def _serve(self, reader: Connection) -> None:
        """Send until the worker has gone, however it went, and then send the rest."""
        self._pipe.close()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        with suppress(EOFError, OSError):
            while True:
                super().put(reader.recv())
        super().close()
