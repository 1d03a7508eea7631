"""The floor: a stock oslo.messaging server that returns a fixed reply and sends the daemon's notifications.

usage: python -m tools.benchmark.floor CONFIG_FILE stock|batched

`stock` sends them as Nova does, inside the call. `batched` borrows the daemon's own sender.
"""

import random
import signal
import sys

import oslo_messaging

from scheduler_daemon import api
from scheduler_daemon.formats.wire_selections import reply_data
from scheduler_daemon.messaging import notifications, transport
from tools.benchmark import workload


class FixedReply:
    target = oslo_messaging.Target(version=transport.NOVA_API_VERSION)

    def __init__(self, config):
        rng = random.Random(0)
        resources = {"VCPU": 2, "MEMORY_MB": 4096, "DISK_GB": 40}
        names = {"host": "compute-000001", "node": "compute-000001", "availability_zone": "az1"}
        selection = api.Selection(
            **names, node_uuid=workload.new_uuid(rng), cell=workload.new_uuid(rng), resources=resources
        )
        selections = [[selection] * config.settings.scheduler.max_attempts]
        self._reply = reply_data(selections, as_objects=True)
        self._context, (spec, _) = api.Context(), workload.request(rng)
        publishers = notifications.publishers(config, transport.notification_transport(config))
        self._events = [
            notifications.Event("start", self._context, spec),
            notifications.Event("end", self._context, spec, selections=selections),
        ]
        self._messages = [
            (notifier, f"scheduler.select_destinations.{event.phase}", payload_of(event))
            for event in self._events
            for notifier, payload_of in publishers
        ]

    def select_destinations(self, context, **args):
        for notifier, event_type, payload in self._messages:
            notifier.info(self._context, event_type, payload)
        return self._reply


class BatchedReply(FixedReply):
    def __init__(self, config):
        super().__init__(config)
        self._sender = notifications.Notifications(config)

    def select_destinations(self, context, **args):
        for event in self._events:
            self._sender.send(event)
        return self._reply


def main(config_file, kind):
    config = api.Config([config_file])
    target = oslo_messaging.Target(topic=transport.TOPIC, server="floor")
    endpoint = {"stock": FixedReply, "batched": BatchedReply}[kind](config)
    server = oslo_messaging.get_rpc_server(transport.rpc_transport(config), target, [endpoint])
    server.start()
    print("Ready:", flush=True)
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
