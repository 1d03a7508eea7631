"""The floor: a stock oslo.messaging server that returns a fixed reply and sends the daemon's notifications.

usage: python -m tools.benchmark.floor CONFIG_FILE

It sends them as Nova does, inside the call.
"""

import random
import signal
import sys
from types import SimpleNamespace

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
        self._context, (spec, uuid) = api.Context(), workload.request(rng)
        self._messages = []
        notifiers = notifications.Notifiers(config, transport.notification_transport(config))
        # The payloads are made once, so that the floor pays only for sending them.
        recorders = SimpleNamespace(
            **{name: each and self._recorder(each) for name, each in vars(notifiers).items()}
        )
        events = notifications.RequestEvents(recorders, self._context, spec, [uuid])
        events.start({})
        events.end(selections, 1.0)

    def _recorder(self, notifier):
        return SimpleNamespace(info=lambda *message: self._messages.append((notifier, message)))

    def select_destinations(self, context, **args):
        for notifier, message in self._messages:
            notifier.info(*message)
        return self._reply


def serve(config, endpoint):
    target = oslo_messaging.Target(topic=transport.TOPIC, server="floor")
    server = oslo_messaging.get_rpc_server(transport.rpc_transport(config), target, [endpoint])
    server.start()
    print("Ready:", flush=True)
    signal.pause()


if __name__ == "__main__":
    config = api.Config([sys.argv[1]])
    serve(config, FixedReply(config))
