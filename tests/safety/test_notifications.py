"""Notifications neither pile up for ever nor go to the wrong reader."""

from scheduler_daemon import api
from tests.builders import fleet, node, spec
from tests.harness.monitoring import Monitor
from tests.harness.processes import wait_for


def test_a_queue_that_nobody_reads_stops_growing(deployment, config, client, rabbit_server):
    deployment.configure(notifications={"max_unread": 4})
    monitor = Monitor(deployment)
    api.load_fleet(config, fleet(node("h1")))
    deployment.start_daemon()

    def dropped_after_a_request():
        client.select_destinations(spec(), None)
        return monitor.value("dropped_notifications_total")

    first = wait_for(dropped_after_a_request, seconds=15, pause=0.2)
    waiting = rabbit_server.queue_state("notifications.info")
    wait_for(lambda: dropped_after_a_request() > first + 4, pause=0.2)
    assert rabbit_server.queue_state("notifications.info") == waiting
    heard = []
    with api.NotificationListener(config, heard.append):
        wait_for(lambda: dropped_after_a_request() and len(heard) > waiting[0], seconds=15, pause=0.2)


def test_watch_reads_copies_and_leaves_no_queue(deployment, config, client, rabbit_server):
    def queues():
        return {
            name for name in rabbit_server.control("list_queues", "name").split() if name.startswith("amq.")
        }

    api.load_fleet(config, fleet(node("h1")))
    before, watcher = queues(), deployment.start("conductor-stub", "watch")
    watcher.wait_for_log("Watching")
    deployment.start_daemon()
    client.select_destinations(spec(), None)
    watcher.wait_for_log("destinations.end")
    assert (rabbit_server.queue_state("notifications.info"), len(queues() - before)) == ((2, 0), 1)
    watcher.kill()
    wait_for(lambda: queues() <= before)
