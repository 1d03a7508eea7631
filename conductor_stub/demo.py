"""The demo runs agents, the daemon, a conductor and a listener in one process."""

import queue
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from conductor_stub.computes import Computes
from conductor_stub.conductor import Conductor
from conductor_stub.printing import Printer
from conductor_stub.records import Records
from scheduler_daemon import api

EXAMPLES = Path(__file__).parent / "examples"

IN_MEMORY: dict[str, dict[str, object]] = {
    "DEFAULT": {"transport_url": "kombu+memory://"},
    "oslo_messaging_notifications": {"transport_url": "kombu+memory://", "driver": "messagingv2"},
    "oslo_messaging_rabbit": {"rabbit_qos_prefetch_count": 0},
    "store": {"url": "memory://demo"},
    "monitoring": {"bind": ""},
    "placement": {"auth_type": ""},
}
_NOTIFICATION_SECONDS = 3


@dataclass(frozen=True)
class Scene:
    title: str
    call: api.SelectCall
    failing_builds: int = 0


def tour() -> list[Scene]:
    def example(name: str) -> api.SelectCall:
        return api.read_request_file(EXAMPLES / "requests" / name)[0]

    return [
        Scene("One instance gets a claimed host and two alternates", example("small.yaml")),
        Scene("Three web servers in an anti-affinity group get a host each", example("web-tier.yaml")),
        Scene("A build fails, and lands on an alternate", example("small.yaml"), failing_builds=1),
        Scene("Batch work takes the idle GPUs of a zone", example("batch.yaml")),
        Scene("An urgent job evicts one of those, and gets its room", example("urgent.yaml")),
        Scene("A request that fits nowhere is told why", example("too-big.yaml")),
    ]


def run(config: api.Config, fleet: api.FleetSnapshot, scenes: list[Scene], printer: Printer) -> bool:
    """Run the demo, and return whether every instance was built."""
    heard: queue.Queue[api.Notification] = queue.Queue()
    all_built = True
    with ExitStack() as running:
        api.load_fleet(config, fleet)
        agents = running.enter_context(api.Reporter(config))
        for entry in fleet.nodes:
            if not entry.down:
                agents.report(entry.report)
        running.enter_context(api.NotificationListener(config, heard.put))
        running.enter_context(api.Service(config))
        computes = Computes(config, agents)
        conductor = Conductor(running.enter_context(api.SchedulerClient(config)), computes, Records(None))
        printer.note(f"{len(fleet.nodes)} simulated hosts have reported. Broker and store are in memory.")
        for number, scene in enumerate(scenes, 1):
            printer.note()
            printer.note(f"{number}. {scene.title}: {_describe(scene.call)}")
            computes.failing_builds = scene.failing_builds
            try:
                for outcome in conductor.boot(scene.call):
                    printer.outcome(outcome)
                    all_built &= outcome.state == "active"
            except (api.NoValidHost, api.QuotaExceeded) as error:
                printer.refusal(error)
                all_built = False
            formats = 2 if config.settings.notifications.notification_format == "both" else 1
            for notification in _next_in_order(heard, 2 * formats):
                printer.notification(notification)
    printer.note()
    printer.note(
        "The demo keeps nothing: all of this ends with the process. Try your own --fleet and --request."
    )
    return all_built


def _next_in_order(heard: "queue.Queue[api.Notification]", count: int) -> list[api.Notification]:
    """Errors come through a queue of their own, so one can overtake its start."""
    notifications = []
    with suppress(queue.Empty):
        for _ in range(count):
            notifications.append(heard.get(timeout=_NOTIFICATION_SECONDS))
    return sorted(notifications, key=lambda notification: notification.timestamp)


def _describe(call: api.SelectCall) -> str:
    flavor = call.spec.flavor
    return f"{len(call.instances)} x {flavor.name or 'flavor'} ({flavor.vcpus} vCPUs, {flavor.memory_mb} MB)"
