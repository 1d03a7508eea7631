"""A caller and a consumer that use none of the product's own messaging."""

import json
import queue

import amqp
import oslo_messaging

from scheduler_daemon.messaging.hooks import poll_often
from tests.builders import DATA
from tests.harness.processes import wait_for

NOTIFICATION_QUEUES = [f"{t}notifications.{p}" for t in ("", "versioned_") for p in ("info", "error")]


def recording(name):
    return json.loads((DATA / "wire" / f"{name}.json").read_text())


class Wire:
    def __init__(self, config, rabbit):
        self._transport = oslo_messaging.get_rpc_transport(config.oslo)
        self._rabbit = rabbit
        self._servers = []

    def __enter__(self):
        return self

    def __exit__(self, *details):
        for server in self._servers:
            server.stop()
            server.wait()
        if waiter := self._transport._driver._waiter:
            waiter.conn.connection._poll_timeout = 0.05
        self._transport.cleanup()

    def client(self, version="4.5", **target):
        target = oslo_messaging.Target(topic="scheduler", version=version, **target)
        return oslo_messaging.get_rpc_client(self._transport, target, timeout=30)

    def call(self, args, context=None, version="4.5"):
        return self.client(version).call(context or {}, "select_destinations", **args)

    def listen(self, topic, server):
        """A queue of the method names and arguments that are cast there."""
        heard = queue.Queue()

        class Endpoint:
            def destinations_selected(self, context, **args):
                heard.put(("destinations_selected", context, args))

            def scheduling_failed(self, context, **args):
                heard.put(("scheduling_failed", context, args))

        target = oslo_messaging.Target(topic=topic, server=server)
        self._servers.append(server := oslo_messaging.get_rpc_server(self._transport, target, [Endpoint()]))
        server.start()
        poll_often(server.listener)
        return heard

    def notifications(self, count):
        """The next `count`, oldest first, as they are on the wire."""
        found = []
        with self._rabbit.connection() as connection:

            def collect():
                for name in NOTIFICATION_QUEUES:
                    try:
                        with connection.channel() as channel:
                            while message := channel.basic_get(name, no_ack=True):
                                found.append(json.loads(json.loads(message.body)["oslo.message"]))
                    except amqp.NotFound:
                        continue
                return len(found) >= count

            wait_for(collect, f"{count} notifications")
        return sorted(found, key=lambda notification: notification["timestamp"])
