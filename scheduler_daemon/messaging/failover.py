import copy
import queue
import threading
from contextlib import suppress
from typing import Any

_HEAD_START_SECONDS = 0.25


def switch_to_a_live_broker(connection: Any) -> None:
    """Point a new kombu connection at the first of its brokers to answer, if any does.

    kombu tries them in turn, and waits five seconds for each that hangs. Here each gets a short head start.
    """
    urls = list(connection.alt)
    if len(urls) < 2:
        return
    answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def ask(url: str) -> None:
        answer = None
        # kombu writes the first host that it tries into the TLS options.
        with suppress(Exception), connection.clone(ssl=copy.copy(connection.ssl), heartbeat=0) as probe:
            probe.switch(url)
            probe.ensure_connection(max_retries=0)
            answer = url
        answers.put(answer)

    unanswered = len(urls)
    while unanswered:
        if urls:
            threading.Thread(target=ask, args=[urls.pop(0)], daemon=True).start()
        with suppress(queue.Empty):
            if url := answers.get(timeout=_HEAD_START_SECONDS):
                connection.switch(url)
                return
            unanswered -= 1
