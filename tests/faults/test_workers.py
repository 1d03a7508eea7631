"""Workers that die, drain or are held up, and a broker that fails."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler_daemon import api
from tests.builders import GB, claims_in, fleet, node, spec, uid
from tests.harness.monitoring import Monitor
from tests.harness.processes import wait_for
from tests.harness.relay import Relay

ROOMY = fleet(*(node(f"h{number}", vcpus=10_000, ram=10_000 * GB) for number in range(4)))
GATED = {"enabled_filters": "tests.extending.plugins.Gate"}


def claims(config):
    return claims_in(api.dump_fleet(config))


def test_a_worker_killed_between_claim_and_reply(deployment, redis_server, config, closing):
    relay = closing(Relay(redis_server.port))
    deployment.configure(
        store={"url": f"redis://127.0.0.1:{relay.port}/0", "timeout": 30}, scheduler={"claim_ttl": 4}
    )
    api.load_fleet(config, fleet(node("h1"), node("h2")))
    daemon, client = deployment.start_daemon(), closing(api.SchedulerClient(config, timeout=30))
    relay.lose_the_reply_to(b'"placements"', hang_up=False)
    client.cast_select_destinations(spec(8), [uid("a"), uid("b")])
    assert relay.lost.wait(30)
    daemon.children[0].kill()
    held = claims(config)
    repeat = client.select_destinations(spec(8), [uid("a"), uid("b")])
    assert held == claims(config) == {uid("a"): repeat[0][0].node, uid("b"): repeat[1][0].node}
    wait_for(
        lambda: not redis_server.client.exists(f"{deployment.prefix}:claims"), "the daemon to end the leases"
    )


def test_waiting_requests_stay_in_the_broker_and_outlive_a_crash(
    deployment, config, client, rabbit_server, tmp_path
):
    deployment.configure(filter_scheduler=GATED)
    api.load_fleet(config, ROOMY)
    daemon = deployment.start_daemon()
    for number in range(50):
        client.cast_select_destinations(
            spec(scheduler_hints={"gate": [str(tmp_path / "open")]}), [uid(number)]
        )
    daemon.wait_for_log("At the gate")
    # Four are in threads, and up to four more were sent ahead.
    wait_for(lambda: 42 <= rabbit_server.queue_state("scheduler")[0] <= 46)
    daemon.children[0].kill()
    (tmp_path / "open").touch()
    wait_for(lambda: len(claims(config)) >= 46, "the replacement to serve what was waiting")


def test_a_drain_loses_no_request(deployment, config, client, rabbit_server):
    deployment.configure(scheduler={"workers": 2})
    api.load_fleet(config, ROOMY)
    daemon = deployment.start_daemon()
    for number in range(300):
        client.cast_select_destinations(spec(), [uid(number)])
        if number == 100:
            daemon.popen.terminate()
    assert daemon.popen.wait(90) == 0
    served = len(claims(config))
    assert 0 < served == 300 - rabbit_server.queue_state("scheduler")[0]
    assert rabbit_server.queue_state("notifications.info")[0] == 2 * served


@pytest.mark.parametrize("queues", ["classic", "quorum"])
def test_a_rolling_restart_under_load_answers_every_call(deployment, closing, rabbit_server, request, queues):
    if queues == "quorum":
        rabbit_server.control("add_vhost", deployment.prefix)
        request.addfinalizer(lambda: rabbit_server.control("delete_vhost", deployment.prefix))
        rabbit_server.control("set_permissions", "-p", deployment.prefix, "guest", ".*", ".*", ".*")
        deployment.configure(
            DEFAULT={"transport_url": rabbit_server.url + deployment.prefix},
            oslo_messaging_rabbit={"rabbit_quorum_queue": True, "rabbit_transient_quorum_queue": True},
        )
    config = api.Config([deployment.config_file])
    api.load_fleet(config, ROOMY)
    daemons = [deployment.start_daemon() for _ in range(2)]
    client, numbers, done = (
        closing(api.SchedulerClient(config, timeout=30)),
        itertools.count(),
        threading.Event(),
    )

    def call_until_done():
        answers = {}
        while not done.is_set():
            instance = uid(next(numbers))
            answers[instance] = client.select_destinations(spec(), [instance])[0][0].node
        return answers

    with ThreadPoolExecutor(6) as pool:
        callers = [pool.submit(call_until_done) for _ in range(6)]
        try:
            for old in list(daemons):
                old.wait_for_log("Placed", times=20)
                assert old.stop() == 0
                daemons.append(deployment.start_daemon())
                daemons[-1].wait_for_log("Placed", times=20)
        finally:
            done.set()
    answers = {instance: node for caller in callers for instance, node in caller.result().items()}
    assert (len(answers), claims(config)) == (next(numbers), answers)
    assert [daemon.stop() for daemon in daemons[2:]] == [0, 0]
    with rabbit_server.connection(deployment.prefix * (queues == "quorum")) as connection:
        wait_for(
            lambda: (
                connection.default_channel.queue_declare("notifications.info", passive=True)[1]
                == 2 * len(answers)
            )
        )
    if queues == "quorum":
        assert "scheduler\tquorum" in rabbit_server.control(
            "list_queues", "-p", deployment.prefix, "name", "type"
        )


def test_a_restart_of_the_broker(deployment, config, rabbit_server, closing):
    monitor = Monitor(deployment)
    api.load_fleet(config, ROOMY)
    deployment.start_daemon()
    with api.SchedulerClient(config) as client:
        client.select_destinations(spec(), [uid("a")])
    wait_for(lambda: rabbit_server.queue_state("notifications.info") == (2, 0))
    rabbit_server.process.kill()
    try:
        wait_for(lambda: monitor.health() == (503, "not consuming from the broker"))
        status = deployment.run("schedctl", "status")
        assert (status.returncode, "4 up" in status.stdout) == (3, True)
    finally:
        rabbit_server.start()
    wait_for(lambda: monitor.health() == (200, "ok"), seconds=90)
    closing(api.SchedulerClient(config)).select_destinations(spec(), [uid("b")])
    wait_for(lambda: rabbit_server.queue_state("notifications.info") == (2, 0), "the next notifications")
    assert monitor.value("dropped_notifications_total") == 0


def test_a_memory_alarm_in_the_broker(deployment, config, client, rabbit_server, tmp_path):
    deployment.configure(filter_scheduler=GATED)
    api.load_fleet(config, ROOMY)
    daemon = deployment.start_daemon()
    gated = spec(scheduler_hints={"gate": [str(tmp_path / "open")]})
    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(client.select_destinations, gated, [uid("a")])
        daemon.wait_for_log("At the gate")
        rabbit_server.control("set_vm_memory_high_watermark", "0")
        try:
            (tmp_path / "open").touch()
            wait_for(lambda: "blocked" in rabbit_server.control("list_connections", "state"))
            assert (len(claims(config)), call.done()) == (1, False)
            assert "problem: The broker takes no messages" in deployment.run("schedctl", "status").stdout
        finally:
            rabbit_server.control("set_vm_memory_high_watermark", "0.4")
        assert claims(config) == {uid("a"): call.result()[0][0].node}
    client.select_destinations(spec(), [uid("b")])
    wait_for(lambda: rabbit_server.queue_state("notifications.info") == (4, 0), "every notification")


def test_a_worker_whose_sender_dies_says_so_and_sends_by_itself(deployment, config, client, rabbit_server):
    api.load_fleet(config, ROOMY)
    daemon = deployment.start_daemon()
    (sender,) = daemon.children[0].children()
    sender.kill()
    wait_for(lambda: not sender.is_running() or sender.status() == "zombie")
    for number in range(3):
        client.select_destinations(spec(), [uid(number)])
    assert daemon.stop() == 0
    assert rabbit_server.queue_state("notifications.info")[0] == 6
    assert daemon.log.count("The sender of notifications died") == 1


def test_a_sender_outlives_its_worker_until_it_has_sent_all(deployment, config, client, rabbit_server):
    api.load_fleet(config, ROOMY)
    daemon = deployment.start_daemon()
    (sender,) = daemon.children[0].children()
    sender.suspend()
    client.select_destinations(spec(), [uid("a")])
    daemon.children[0].kill()
    sender.resume()
    wait_for(lambda: not sender.is_running() or sender.status() == "zombie", "the sender to end")
    assert rabbit_server.queue_state("notifications.info")[0] == 2
    assert client.select_destinations(spec(), [uid("b")])


def test_a_sender_that_hangs_stops_no_request(deployment, config, client, rabbit_server):
    api.load_fleet(config, ROOMY)
    daemon = deployment.start_daemon()
    (sender,) = daemon.children[0].children()
    sender.suspend()
    for number in range(10):
        client.select_destinations(spec(extra_specs={"acme:note": "x" * 50_000}), [uid(number)])
    assert "died or hangs" in daemon.log
    sender.resume()
    assert daemon.stop() == 0
    assert rabbit_server.queue_state("notifications.info")[0] == 20
