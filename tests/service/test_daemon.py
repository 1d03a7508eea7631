from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from scheduler_daemon import api
from tests.builders import GB, claims_in, fleet, group, instance, node, spec, uid
from tests.harness.processes import free_port


def test_the_client_selects_claims_and_releases(deployment, config, client):
    zone = api.Aggregate(name="z", hosts=["h1"], metadata={"availability_zone": "z"})
    api.load_fleet(config, fleet(*(node(f"h{number}") for number in range(1, 5)), aggregates=[zone]))
    deployment.start_daemon()
    ((primary, second, third),) = client.select_destinations(spec(2), [uid("a")])
    assert (primary.host, primary.availability_zone, primary.resources) == (
        "h1",
        "z",
        {"VCPU": 2, "MEMORY_MB": GB},
    )
    assert [(each.host, each.availability_zone) for each in (second, third)] == [
        ("h2", "nova"),
        ("h3", "nova"),
    ]
    assert client.claim(spec(2), uid("a"), third.node_uuid)
    assert not client.claim(spec(9), uid("a"), second.node_uuid)
    assert not client.claim(spec(2), uid("a"), uid("no such node"))
    assert claims_in(api.dump_fleet(config)) == {uid("a"): "h3"}
    client.release([uid("a"), uid("never claimed")])
    assert [
        len(each) for each in client.select_destinations(spec(8, num_instances=4), None, alternates=False)
    ] == [1] * 4
    assert claims_in(api.dump_fleet(config)) == {}
    with pytest.raises(api.InvalidRequest, match="node_uuid"):
        client.claim(spec(), uid("a"), "h1")


def test_parallel_callers_on_several_workers_fill_the_fleet_exactly(deployment, config, client):
    deployment.configure(scheduler={"workers": 3})
    api.load_fleet(config, fleet(*(node(f"h{number}", vcpus=2) for number in range(30))))
    deployment.start_daemon()

    def boot(number):
        try:
            return client.select_destinations(spec(), [uid(number)])[0][0].node
        except api.NoValidHost:
            return None

    with ThreadPoolExecutor(12) as pool:
        nodes = list(pool.map(boot, range(80)))
    assert sorted(filter(None, nodes)) == sorted(f"h{number}" for number in range(30) for _ in range(2))
    assert claims_in(api.dump_fleet(config)) == {
        uid(number): name for number, name in enumerate(nodes) if name
    }


def test_two_daemons_keep_new_groups_apart_or_together(deployment, config, client):
    api.load_fleet(config, fleet(*(node(name, vcpus=99, ram=99 * GB) for name in ("h1", "h2", "h3"))))
    deployment.start_daemon()
    deployment.start_daemon()
    with ThreadPoolExecutor(3) as pool:
        for number, (policy, hosts) in enumerate([("anti-affinity", 3), ("affinity", 1)] * 8):
            asked = spec(instance_group=group(policy, name=number))
            calls = [
                pool.submit(client.select_destinations, asked, [uid((number, each))]) for each in range(3)
            ]
            assert len({call.result()[0][0].host for call in calls}) == hosts


def test_a_request_sent_to_two_daemons_at_once_is_claimed_once(deployment, config, client):
    deployment.configure(filter_scheduler={"host_subset_size": 8})
    api.load_fleet(config, fleet(*(node(f"h{number}", vcpus=99, ram=99 * GB) for number in range(8))))
    deployment.start_daemon()
    deployment.start_daemon()
    with ThreadPoolExecutor(2) as pool:
        for number in range(15):
            uuids, context = [uid((number, "a")), uid((number, "b"))], api.Context()
            calls = [
                pool.submit(client.select_destinations, spec(), uuids, context=context) for _ in range(2)
            ]
            first, second = ([choices[0].node for choices in call.result()] for call in calls)
            assert first == second == [claims_in(api.dump_fleet(config))[each] for each in uuids]


@pytest.mark.parametrize("explain", [True, False])
def test_a_failure_is_one_log_line_with_the_request_id_and_each_cause(deployment, config, client, explain):
    deployment.configure(scheduler={"explain_failures": explain})
    down = api.NodeEntry(node("h3"), forced_down=True)
    api.load_fleet(config, fleet(node("h1", instance("x", ram=7 * GB)), node("h2", disk=5), down))
    daemon, context = deployment.start_daemon(), api.Context()
    with pytest.raises(api.NoValidHost) as caught:
        client.select_destinations(spec(ram=2 * GB, disk=10), [uid("a")], context=context)
    causes = "0 of 3 hosts fit: 1 down, 1 lack MEMORY_MB (asked 2048), 1 lack DISK_GB (asked 10)."
    generic = "There are not enough hosts available."
    assert str(caught.value) == f"No valid host was found. {causes if explain else generic}"
    (line,) = (line for line in daemon.log.splitlines() if context.request_id in line)
    assert line.endswith(causes)


def test_a_tenants_text_cannot_forge_a_log_line(deployment, config, client):
    api.load_fleet(config, fleet(node("h\n1")))
    daemon = deployment.start_daemon()
    client.select_destinations(
        spec(), [uid("a")], context=api.Context(request_id="req\nFORGED", project_id="p\nFORGED")
    )
    with pytest.raises(api.NoValidHost):
        client.select_destinations(spec(availability_zone="%s\nFORGED\x1b[2J"), [uid("b")])
    assert "on h\\n1" in daemon.log
    assert "\nFORGED" not in daemon.log
    assert "\x1b" not in daemon.log


def test_notifications_can_be_switched_off(deployment, config, client, rabbit_server):
    deployment.configure(oslo_messaging_notifications={"driver": "noop"})
    api.load_fleet(config, fleet(node("h1")))
    daemon = deployment.start_daemon()
    client.select_destinations(spec(), [uid("a")])
    assert daemon.stop() == 0
    assert rabbit_server.queue_state("notifications.info") is None


def test_notifications_that_cannot_be_sent_hold_up_no_request_and_are_counted(deployment, config, client):
    nobody = f"rabbit://guest:guest@127.0.0.1:{free_port()}/"
    deployment.configure(
        oslo_messaging_notifications={"transport_url": nobody}, notifications={"max_backlog": 4}
    )
    api.load_fleet(config, fleet(node("h1", vcpus=99, ram=99 * GB)))
    daemon = deployment.start_daemon()
    for number in range(20):
        assert client.select_destinations(spec(), [uid(number)])[0][0].host == "h1"
    assert "Notifications cannot be sent yet" in daemon.log
    assert "Dropping notifications" in daemon.log


def test_a_topic_that_fails_costs_the_others_nothing(deployment, config, client, rabbit_server):
    with rabbit_server.connection() as connection:
        connection.default_channel.queue_declare("notifications.error", durable=True, auto_delete=False)
    api.load_fleet(config, fleet(node("h1", vcpus=99, ram=99 * GB)))
    daemon = deployment.start_daemon()
    for number in range(9):
        with suppress(api.NoValidHost):
            client.select_destinations(spec(100 if number % 3 else 1), [uid(number)])
    assert daemon.stop() == 0
    assert rabbit_server.queue_state("notifications.info") == (9 + 3, 0)
    assert "so far: notifications.error" in daemon.log


def test_with_no_daemon_the_client_says_so(client):
    with pytest.raises(api.SchedulerUnavailable, match="is scheduler-daemon running"):
        client.select_destinations(spec(), [uid("a")])


@pytest.mark.parametrize(
    ("command", "section", "option", "url", "named"),
    [
        (["scheduler-daemon"], "store", "url", "redis://:hunter2@127.0.0.1:{}/0", "Redis at redis://:***@"),
        (["scheduler-agent"], "store", "url", "redis://u:hunter2@127.0.0.1:{}/0", "Redis at redis://u:***@"),
        (
            ["schedctl", "fleet", "dump"],
            "store",
            "url",
            "redis://127.0.0.1:{}/0?password=hunter2",
            "Redis at",
        ),
        (
            ["scheduler-daemon"],
            "DEFAULT",
            "transport_url",
            "rabbit://u:hunter2@127.0.0.1:{}/",
            "The broker at",
        ),
        (
            ["conductor-stub", "boot"],
            "DEFAULT",
            "transport_url",
            "rabbit://u:hunter2@127.0.0.1:{}/",
            "The broker at",
        ),
    ],
)
def test_a_server_that_is_away_is_status_3_and_no_password_is_shown(
    deployment, command, section, option, url, named
):
    deployment.configure(**{section: {option: url.format(free_port())}})
    result = deployment.run(*command)
    assert (result.returncode, named in result.stderr) == (3, True), result.stderr
    assert not any(word in result.stdout + result.stderr for word in ("hunter2", "Traceback"))


def test_a_wrong_broker_password_is_named(deployment, rabbit_server):
    deployment.configure(DEFAULT={"transport_url": rabbit_server.url.replace(":guest", ":hunter2")})
    result = deployment.run("scheduler-daemon")
    assert (result.returncode, "ACCESS_REFUSED" in result.stderr) == (3, True)
    assert not any(word in result.stdout + result.stderr for word in ("hunter2", "Traceback"))
