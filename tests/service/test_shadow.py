"""A shadow beside a serving daemon, on real servers."""

import json
import signal

import pytest

from scheduler_daemon import api
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.shadow import read_comparisons
from tests.builders import GB, claims_in, fleet, group, instance, node, spec, uid
from tests.harness.deployment import write_config
from tests.harness.processes import Process, command_path, wait_for


@pytest.fixture
def start_shadow(deployment, config, closing):
    api.load_fleet(config, fleet(node("big", ram=16 * GB), node("small", instance("old"))))
    started = []

    def start(**sections):
        own = write_config(deployment.folder / "shadow.conf", sections)
        files = ["--config-file", deployment.config_file, "--config-file", own]
        started.append(
            Process([command_path("scheduler-daemon"), "--shadow", *files], own.with_suffix(".log"))
        )
        started[-1].wait_for_log("Ready: shadow")
        return started[-1]

    yield start
    for process in started:
        process.kill()


def compared(config, count):
    store = Store(config.settings)
    return wait_for(lambda: len(found := read_comparisons(store)) == count and found, "the comparisons")


def shadow_queues(rabbit_server):
    listed = json.loads(rabbit_server.control("list_queues", "name", "arguments", "--formatter", "json"))
    return [
        {key: value for key, _, value in each["arguments"]} for each in listed if "shadow" in each["name"]
    ]


def test_alone_it_neither_replies_nor_claims_nor_notifies_and_its_queue_dies_with_it(
    start_shadow, config, closing, rabbit_server, schedctl
):
    schedctl("shadow", status=1)
    shadow = start_shadow(shadow={"wait": 0.5})
    with pytest.raises(api.SchedulerError):
        closing(api.SchedulerClient(config, timeout=2)).select_destinations(spec(), [uid("a")])
    (comparison,) = compared(config, 1)
    assert (comparison.result, comparison.shadow.node) == ("not_compared", "big")
    assert (claims_in(api.dump_fleet(config)), rabbit_server.queue_state("notifications.info")) == ({}, None)
    (limits,) = shadow_queues(rabbit_server)
    assert (limits["x-message-ttl"], limits["x-max-length"]) == (30_000, 1000)
    shadow.kill()
    wait_for(lambda: not shadow_queues(rabbit_server))


def test_the_same_policy_agrees_though_every_claim_lands_first(start_shadow, deployment, config, client):
    shadow = start_shadow()
    deployment.start_daemon()
    (process,) = shadow.children
    names, members = [f"vm{number}" for number in range(5)], spec(ram=3 * GB, instance_group=group())
    for name in names:
        process.send_signal(signal.SIGSTOP)
        chosen = client.select_destinations(members if name < "vm2" else spec(ram=4 * GB), [uid(name)])[0][0]
        if name == "vm0":  # and this one is even reported
            api.load_fleet(
                config, fleet(node(chosen.node, instance(name, ram=3 * GB, group="g"), ram=16 * GB))
            )
        process.send_signal(signal.SIGCONT)
        found = compared(config, names.index(name) + 1)
    assert [(each.result, each.rank, each.serving.node) for each in found] == [
        ("best", 1, each.shadow.node) for each in found
    ]
    assert shadow.stop() == 0


def test_another_policy_is_told_apart_with_reasons_and_times(
    start_shadow, deployment, config, client, schedctl
):
    filters = {
        "enabled_filters": "NumInstancesFilter",
        "max_instances_per_host": 2,
        "ram_weight_multiplier": -9,
    }
    deployment.configure(filter_scheduler={"weight_classes": "RAMWeigher"})
    start_shadow(filter_scheduler=filters)
    deployment.start_daemon()
    for number, ram in enumerate((1, 1, 1, 9, 99), 1):
        try:
            client.select_destinations(spec(ram=ram * GB), [uid(number)])
        except api.NoValidHost:
            assert ram == 99
        found = compared(config, number)
    assert [each.result for each in found] == ["lower", "lower", "rejected", "only_serving", "neither"]
    report = schedctl("shadow")
    assert (report["requests"], report["among_best"], len(report["differences"])) == (5, 0, 4)
    assert all(each["median"] > 0 for each in report["milliseconds"].values())
    text = schedctl("shadow", table=True)
    for words in ("big, rejected by NumInstancesFilter", "big, number 2 for the shadow", "1 lack MEMORY_MB"):
        assert words in text
