"""These hooks reach into oslo.messaging's private parts. setup.cfg bounds its version for this."""

import copy
import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import amqp
import oslo_messaging
from kombu.entity import Queue
from oslo_context.context import RequestContext
from oslo_messaging._drivers import amqpdriver, impl_rabbit
from oslo_messaging._drivers.common import serialize_msg, serialize_remote_exception
from oslo_messaging.rpc.dispatcher import ExpectedException
from oslo_messaging.rpc.server import RPCServer
from oslo_messaging.transport import NotificationTransport
from oslo_utils.excutils import forever_retry_uncaught_exceptions

from scheduler_daemon.messaging.failover import switch_to_a_live_broker
from scheduler_daemon.messaging.screening import Screen
from scheduler_daemon.model.text import printable

LOG = logging.getLogger(__name__)

MESSAGE_ID = "scheduler_message_id"  # added to a call's context; every worker sees the same for one fanout

_HIGH_PRIORITY = {"x-priority": 1}  # RabbitMQ gives other consumers 0
_IN_ORDER = ("update_aggregates", "delete_aggregate")
_NO_REQUEST = RequestContext(request_id="-", overwrite=False)
_POLL_SECONDS = 0.25
_STUCK_SECONDS = 30  # with one request, as on a broker that blocks replies


class _ConnectionToALiveBroker(impl_rabbit.Connection):  # type: ignore[misc]
    _is_new = True

    def ensure_connection(self) -> None:
        if self._is_new:
            self._is_new = False
            switch_to_a_live_broker(self.connection)
        super().ensure_connection()


def is_amqp(transport: Any) -> bool:
    return isinstance(transport._driver, impl_rabbit.RabbitDriver)


def prefer_live_brokers(transport: Any) -> None:
    if is_amqp(transport):
        transport._driver._connection_pool.connection_cls = _ConnectionToALiveBroker


def connect_once(transport: Any, seconds: float) -> None:
    if is_amqp(transport):
        with transport._driver._get_connection(retry=0):
            pass
    elif kafka := getattr(transport._driver, "pconn", None):
        kafka._ensure_producer()
        kafka.producer.list_topics(timeout=seconds)


def kombu_connection(transport: Any, heartbeat: int = 0) -> Any:
    """Return a new connection, with the hosts, credentials and TLS that oslo.messaging has worked out."""
    with transport._driver._get_connection(retry=0) as pooled:
        connection = pooled.connection.connection.clone(heartbeat=heartbeat)
    switch_to_a_live_broker(connection)
    return connection


def queues_as_declared(transport: Any, exchange: str, topics: list[str], fanout: str = "") -> list[Any]:
    """Return the queues, each with its exchange, that oslo.messaging would declare. This declares none."""
    with transport._driver._get_connection(retry=0) as pooled:
        link = copy.copy(pooled.connection)
    consumers: list[Any] = []
    link.declare_consumer, link._q_manager = consumers.append, None
    for topic in topics:
        link.declare_topic_consumer(exchange, topic)
    if fanout:
        link.declare_fanout_consumer(fanout, None)
    return [
        Queue(  # type: ignore[no-untyped-call]
            each.queue_name,
            each.exchange,
            durable=each.durable,
            auto_delete=each.queue_auto_delete,
            queue_arguments=each.queue_arguments,
        )
        for each in consumers
    ]


def report_kafkas_losses(transport: Any, lost: Callable[[str], None]) -> None:
    """Kafka's client takes a message at once and sends it later. oslo.messaging never asks how that went."""
    if not (kafka := getattr(transport._driver, "pconn", None)):
        return

    def delivered(error: Any, message: Any) -> None:
        if error:
            lost(f"{message.topic()}: {error.str()}")

    def produce(topic: str, message: bytes, poll: float) -> None:
        kafka.producer.poll(poll)
        try:
            kafka.producer.produce(topic, message, on_delivery=delivered)
        except BufferError:
            raise  # the driver waits for room, and tries again
        except Exception as error:
            lost(f"{topic}: {error}")

    kafka._produce_message = produce


def flush_kafka(transport: Any, seconds: float) -> None:
    """Send what Kafka's client holds, and drop the rest, for which a cleanup would wait five minutes."""
    producer = getattr(getattr(transport._driver, "pconn", None), "producer", None)
    if producer is not None and producer.flush(seconds):
        producer.purge()
        producer.poll(0)


def make_kafka_client(transport: Any) -> None:
    """Have Kafka's client check its options, with no broker to connect to."""
    if kafka := getattr(transport._driver, "pconn", None):
        kafka.hostaddrs = []
        kafka._ensure_producer()


def stop_counting_queues() -> None:
    amqpdriver.QManager.get = lambda self: f"{self.hostname}:{self.processname}:0"


def rabbit_options(transport: Any) -> Any:
    """Return [oslo_messaging_rabbit] as the driver sees it, with any options in the URL's query."""
    return transport._driver.conf.oslo_messaging_rabbit


def poll_often(listener: Any) -> None:
    """Make an idle listener notice a stop at once, and not after five seconds."""
    if connection := _connection_of(listener):
        connection._poll_timeout = min(connection._poll_timeout, _POLL_SECONDS)


class Stamped(NamedTuple):
    """This is a notification that oslo.messaging has given its id and time, and has not yet sent."""

    topic: str
    context: dict[str, Any]
    body: dict[str, Any]
    version: float


class QueueingTransport(NotificationTransport):  # type: ignore[misc]
    """A notifier's stamped message goes to `put`, and not to the broker."""

    def __init__(self, transport: Any, put: Callable[[Stamped], None]) -> None:
        super().__init__(transport._driver)
        self._put = put

    def _send_notification(
        self, target: Any, ctxt: Any, message: Any, version: float, retry: object = None
    ) -> None:
        self._put(Stamped(target.topic, ctxt, dict(message), version))


def send_stamped(transport: Any, message: Stamped) -> None:
    # Giving up inside oslo.messaging would lose the message without our knowing.
    transport._send_notification(oslo_messaging.Target(topic=message.topic), *message[1:], retry=-1)


@contextmanager
def _spare_channel(transport: Any) -> Iterator[Any]:
    """Open a channel on a pooled connection, so that an error closes none that oslo.messaging uses."""
    with (
        transport._driver._get_connection(retry=0) as pooled,
        pooled.connection._connection_lock,
        pooled.connection.connection.channel() as channel,
    ):
        yield channel


def drop_oldest(transport: Any, queue: str) -> None:
    with _spare_channel(transport) as channel:
        channel.basic_get(queue, no_ack=True)


def _dispatch_quietly(dispatch: Callable[[Any], Any], message: Any) -> Any:
    """A method or a version that we lack is the caller's mistake, and needs no traceback."""
    try:
        return dispatch(message)
    except oslo_messaging.RPCDispatcherError as error:
        LOG.warning("Refused a message; check its method, version and namespace: %s", printable(str(error)))
        raise ExpectedException() from None


def _refuse_heartbeat() -> None:
    raise ConnectionError("the call has been answered")


def _connection_of(listener: Any) -> Any:
    return getattr(getattr(listener._poll_style_listener, "conn", None), "connection", None)


class PacedServer(RPCServer):  # type: ignore[misc]
    """This takes a request from the broker only when a thread is free, and loses none when it stops.

    The stock server acknowledges and hoards the whole queue, so a crash loses all that was waiting.
    """

    _connection: Any = None

    def _create_listener(self) -> Any:
        listener = super()._create_listener()
        self.dispatcher.dispatch = partial(_dispatch_quietly, self.dispatcher.dispatch)
        self._polling = threading.Lock()
        self._in_hand: dict[int, float] = {}  # by thread, when its request was taken
        self._poller = listener._poll_style_listener
        self._connection = _connection_of(listener)
        if connection := self._connection:
            # An even pace notices a stop in time, and spares the stock wake-ups after each message.
            consume = connection.consume
            connection.consume = lambda timeout: consume(_POLL_SECONDS)
            self._screen_messages(connection)
        listener._listen_thread = threading.Thread(target=self._serve_on_every_thread, daemon=True)
        return listener

    def _screen_messages(self, connection: Any) -> None:
        # With a timeout, the operator has asked that replies wait for a queue that may come back.
        waits = rabbit_options(self.transport).kombu_missing_consumer_retry_timeout
        asks = connection.connection.transport.driver_type == "amqp" and not waits
        screen = Screen(self._look_for_queue if asks else None, self._refuse)

        def receive(consumer: Any, deliver: Callable[[Any], None], raw: Any) -> None:
            message = consumer.queue.channel.message_to_python(raw)
            if not screen.admits(message.body or b"", {**message.headers, **message.properties}):
                message.ack()
                return
            if isinstance(raw, amqp.Message):  # plain clients often leave these out
                raw.properties.update(content_type="application/json", content_encoding="utf-8")
            deliver(raw)

        for consumer in connection._consumers:
            consumer._callback = partial(receive, consumer, consumer._callback)

    def _look_for_queue(self, name: str) -> None:
        with _spare_channel(self.transport) as channel:
            channel.queue_declare(name, passive=True)

    def _refuse(self, queue: str, msg_id: str | None, error: Exception) -> None:
        failure = serialize_remote_exception((type(error), error, None))
        with self.transport._driver._get_connection(retry=0) as pooled:
            pooled.direct_send(
                queue, serialize_msg({"result": None, "failure": failure, "ending": True, "_msg_id": msg_id})
            )

    def _serve_on_every_thread(self) -> None:
        threads = [
            threading.Thread(target=self._serve, name="requests", daemon=True)
            for _ in range(max(self.conf.executor_thread_pool_size, 1))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    @forever_retry_uncaught_exceptions
    def _serve(self) -> None:
        """Threads take turns to listen, and each serves what it took: a hand-off would cost two wake-ups."""
        while True:
            with self._polling:
                if not (incoming := self._poller.poll()):
                    return
                if incoming[0].message.get("method") in _IN_ORDER:
                    self._answer(incoming[0])  # before a later change can overtake it
                    continue
            self._answer(incoming[0])

    def _answer(self, message: Any) -> None:
        message.ctxt[MESSAGE_ID] = getattr(message, "unique_id", None)
        self._in_hand[thread := threading.get_ident()] = time.monotonic()
        try:
            self._process_incoming([message])
        finally:
            del self._in_hand[thread]
            # After an unknown method, the call's monitor thread would otherwise never end.
            message.heartbeat = _refuse_heartbeat
            _NO_REQUEST.update_store()  # or its id would stay on this thread's later log lines

    @property
    def is_consuming(self) -> bool:
        link, now = self._connection, time.monotonic()
        if not self._started or now - min(self._in_hand.copy().values(), default=now) > _STUCK_SECONDS:
            return False
        return link is None or bool(link.connection.connected and link._active_tags and not link._new_tags)

    def drain(self) -> None:
        """Stop, and answer every request that has been taken."""
        self.stop()
        if self._connection is not None:
            # Cancelling reads what the broker has already sent. The stock server drops that.
            try:
                with self._connection._connection_lock:
                    for consumer, tag in self._connection._consumers.items():
                        consumer.cancel(tag)
            except Exception as error:
                LOG.warning("Could not unsubscribe; the broker will requeue what it had sent: %s", error)
            while self._poller.incoming:
                self._answer(self._poller.incoming.pop(0))
        self.wait()


class PreferredServer(PacedServer):
    """The broker gives another server of the topic only the requests that this one is too busy to take.

    A stock server drops what reaches it while it stops, so it can be stopped safely only beside this one.
    """

    def _create_listener(self) -> Any:
        listener = super()._create_listener()

        def declare(consumer: Any, stock: Callable[[Any], None], connection: Any) -> None:
            stock(connection)  # it makes a new `queue` at each reconnection
            consumer.queue.consumer_arguments = _HIGH_PRIORITY

        for consumer in self._connection._consumers if self._connection else ():
            if consumer.queue_name == self._target.topic:
                consumer.queue.consumer_arguments = _HIGH_PRIORITY
                consumer.declare = partial(declare, consumer, consumer.declare)
        return listener
