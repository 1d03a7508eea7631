"""The scheduler's calls and replies, as RabbitMQ's firehose shows them."""

import json
from dataclasses import dataclass


@dataclass
class Call:
    answered: bool = False
    failure: str | None = None  # the error's class
    text: str | None = None
    picks: tuple[list[str], ...] = ()  # for each instance: its primary host, then its alternates


class Tap:
    def __init__(self, rabbit):
        rabbit.control("trace_on")
        self._connection = rabbit.connection()
        self._channel = self._connection.default_channel
        self._queue = self._channel.queue_declare(exclusive=True).queue
        for exchange in ("nova", ""):
            self._channel.queue_bind(self._queue, "amq.rabbitmq.trace", f"publish.{exchange}")
        self._calls = {}

    def calls(self):
        """Every `select_destinations` since `forget`."""
        while copy := self._channel.basic_get(self._queue, no_ack=True):
            message = json.loads(json.loads(copy.body)["oslo.message"])
            if message.get("method") == "select_destinations":
                self._calls[message["_msg_id"]] = Call()
            elif message.get("ending") and message.get("_msg_id") in self._calls:
                self._calls[message["_msg_id"]] = _answer(message)
        return list(self._calls.values())

    def forget(self):
        self.calls()
        self._calls.clear()

    def close(self):
        self._connection.release()


def _answer(reply):
    picks = tuple(
        [selection["nova_object.data"]["service_host"] for selection in selections]
        for selections in reply.get("result") or ()
    )
    failure = json.loads(reply.get("failure") or "{}")
    return Call(True, failure.get("class"), failure.get("message"), picks)
