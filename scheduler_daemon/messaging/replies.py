"""Answering a call. Like hooks.py, this reaches into oslo.messaging's private parts."""

import logging
from typing import Any

import oslo_messaging
from amqp import spec
from oslo_messaging._drivers.amqp import _add_unique_id
from oslo_messaging._drivers.amqpdriver import AMQPIncomingMessage

from scheduler_daemon.messaging import frames

LOG = logging.getLogger(__name__)

_VERDICTS = [spec.Basic.Ack, spec.Basic.Nack]


class QuicklyAnswered(AMQPIncomingMessage):  # type: ignore[misc]
    """Tries a short way to the broker. After any trouble, the stock way reconnects and retries."""

    def reply(self, reply: Any = None, failure: Any = None) -> None:
        try:
            if self.orig_msg_id and not failure and self._is_confirmed(reply):
                return
        except Exception as error:
            LOG.debug("Sending a reply again after %s", type(error).__name__)  # a caller ignores a second
        super().reply(reply, failure)

    def _is_confirmed(self, result: Any) -> bool:
        message = {"result": result, "failure": None, "ending": True, "_msg_id": self.msg_id}
        _add_unique_id(message)
        with self.listener.driver._get_connection() as pooled, pooled.connection._connection_lock:
            link, verdicts = pooled.connection, list[object]()
            # The first stock message on a channel turns its confirmations on.
            if link.kombu_compression or not getattr(channel := link.channel, "_confirm_selected", False):
                return False
            body = frames.enveloped(message)
            frames.publish(channel, "", self.reply_q, [body], mandatory=link.direct_mandatory_flag)
            try:
                channel.wait(_VERDICTS, callback=lambda verdict, *details: verdicts.append(verdict))
            except oslo_messaging.MessageUndeliverable:
                channel.wait(_VERDICTS)  # or the next message would take this verdict for its own
            return verdicts == [spec.Basic.Ack]
