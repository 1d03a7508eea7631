"""The ways to extend, through a real daemon."""

import json
import os
import re
import signal
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import oslo_messaging
import pytest
from msgspec.structs import replace

from scheduler_daemon.api import (
    Config,
    NotificationListener,
    NoValidHost,
    PluginError,
    SchedulerClient,
    dump_fleet,
    load_fleet,
    read_fleet_file,
)
from scheduler_daemon.formats.wire_requests import spec_object
from scheduler_daemon.messaging.transport import rpc_transport
from tests.extending.offline import EXAMPLES, SMALL, example_request, request
from tests.harness.processes import wait_for

PLUGINS = "tests.extending.plugins"


class Cloud:
    def __init__(self, deployment, site):
        self.deployment, self.policy_file = deployment, deployment.folder / "policy.json"
        self.env = {"PYTHONPATH": os.pathsep.join([str(EXAMPLES.parents[1]), str(site)])}
        self.config = Config([deployment.config_file])
        self.client = SchedulerClient(self.config)
        load_fleet(self.config, read_fleet_file(EXAMPLES / "fleet.yaml"))

    def start(self, workers=1, **sections):
        self.policy_file.write_text("{}")
        self.deployment.configure(scheduler={"workers": workers, "json_config_location": self.policy_file})
        self.deployment.configure(**sections)
        self.daemon = self.deployment.start_daemon(self.env)
        self.pids = {self.daemon.popen.pid, *(child.pid for child in self.daemon.children)}
        assert len(self.pids) == workers + 1

    def everywhere(self, message, change):
        """Make a change, and wait until every process has logged `message` about it."""
        start = len(self.daemon.log)
        change()

        def reported():
            lines = re.findall(rf"^\S+ \S+ (\d+) .*{message}", self.daemon.log[start:], re.MULTILINE)
            return set(map(int, lines)) == self.pids

        self.daemon.wait_until(reported, message, 20)

    def put_policy(self, text, message="is in force"):
        self.everywhere(message, lambda: self.policy_file.write_text(text))

    def hang_up(self, message="is in force", **sections):
        self.deployment.configure(**sections)
        self.everywhere(message, lambda: self.daemon.signal(signal.SIGHUP))

    def place(self, call):
        try:
            selections = self.client.select_destinations(call.spec, call.instances)
        except NoValidHost:
            return ""
        return "".join(choices[0].host for choices in selections)

    def place_at_once(self, calls):
        with ThreadPoolExecutor(8) as pool:
            placed = Counter("".join(pool.map(self.place, calls)))
        self.client.release([each for call in calls for each in call.instances])
        return placed

    def choices(self, call=None):
        """What the workers would choose, asked until each has answered."""
        spec, start, hosts = (call or request()).spec, len(self.daemon.log), set()

        def all_answered():
            hosts.add(self.client.select_destinations(spec, None)[0][0].host)
            answered = re.findall(r"^\S+ \S+ (\d+) .*Would place", self.daemon.log[start:], re.MULTILINE)
            return set(map(int, answered)) == self.pids - {self.daemon.popen.pid}

        wait_for(all_answered, "an answer from each of the first workers")
        return "".join(sorted(hosts))


@pytest.fixture
def cloud(deployment, installed):
    cloud = Cloud(deployment, installed)
    yield cloud
    cloud.client.close()


def test_no_driver_overbooks_or_breaks_a_hard_group_policy(cloud):
    cloud.start(workers=2)
    large = {"vcpus": 16, "memory_mb": 1024}
    for driver in ("best_fit", "random_scheduler", f"{PLUGINS}.GreedyDriver"):
        cloud.put_policy(json.dumps({"scheduler": {"driver": driver}}))
        assert cloud.place_at_once([request(flavor=large) for _ in range(12)]) == dict.fromkeys("abcd", 2)
        apart = {"uuid": str(uuid.uuid4()), "policy": "anti-affinity"}
        assert cloud.place_at_once([request(group=apart) for _ in range(6)]) == dict.fromkeys("abcd", 1)
        pairs = {**apart, "rules": {"max_server_per_host": 2}}
        assert cloud.place_at_once([request(group=pairs) for _ in range(10)]) == dict.fromkeys("abcd", 2)
        together = {**apart, "policy": "affinity"}
        assert list(cloud.place_at_once([request(group=together) for _ in range(6)]).values()) == [6]


def test_what_plugins_see_change_and_break(cloud):
    names = ("ColumnVandal", "PerHostVandal", "Fragile", "Witness")
    cloud.start(filter_scheduler={"enabled_filters": ",".join(f"{PLUGINS}.{name}" for name in names)})
    hints = {
        "Acme:Tier": ["Gold "],
        "list": ["b", "a", "b"],
        "json": ['{"ü": [1]}'],
        "empty": [""],
        "none": [],
    }
    flavor = {**SMALL, "extra_specs": {"acme:tier": "gold"}}
    call = request(flavor=flavor, hints=hints, image={"properties": {"os_distro": "rhel"}})
    notifications, transport = [], rpc_transport(cloud.config)
    with NotificationListener(cloud.config, notifications.append):
        target = oslo_messaging.Target(topic="scheduler", version="4.5")
        oslo_messaging.get_rpc_client(transport, target).call(
            {"auth_token": "very-secret", "project_id": "p", "roles": ["member"]},
            "select_destinations",
            spec_obj=spec_object(call.spec),
            instance_uuids=call.instances,
            return_objects=True,
        )
        wait_for(lambda: len(notifications) == 2)
    transport.cleanup()

    seen = json.loads(re.search("Witness saw (.*)", cloud.daemon.log)[1])
    assert seen["hints"] == hints
    assert (seen["context"]["project_id"], seen["context"]["roles"]) == ("p", ["member"])
    assert "very-secret" not in cloud.daemon.log
    for notification in notifications:
        spec = notification.payload["request_spec"]
        assert spec["instance_type"]["extra_specs"] == {"acme:tier": "gold"}
        assert spec["image"]["properties"] == {"os_distro": "rhel"}

    for hint, problem in (({"divisor": ["0"]}, "ZeroDivisionError"), ({"exit": ["now"]}, "SystemExit")):
        with pytest.raises(PluginError, match=f"Fragile failed: {problem}"):
            cloud.place(request(hints=hint))
    (claimed,) = [each for node in dump_fleet(cloud.config).nodes for each in node.pending]
    assert claimed == replace(
        call.spec.instance(call.instances[0], {"VCPU": 2, "MEMORY_MB": 4096}), project_id="p"
    )
    assert cloud.choices(request(availability_zone="west")) == "c"
    assert cloud.place(example_request("forced-node")) == "d"


def test_every_worker_follows_the_policy_file_and_sighup(cloud):
    cloud.start(workers=3)
    assert cloud.choices() == "a"
    cloud.put_policy((EXAMPLES / "policy.json").read_text())
    assert cloud.choices() == "d"
    cloud.put_policy('{"filter_scheduler": {"ram_weight_multiplier": 1', "Keeping policy")
    assert cloud.choices() == "d"
    cloud.everywhere("Keeping policy.*No such file", cloud.policy_file.unlink)
    assert cloud.choices() == "d"

    cloud.hang_up(filter_scheduler={"weight_classes": "RAMWeigher,spare_licensed"})
    assert cloud.choices() == "c"
    cloud.hang_up("Keeping policy.*did you mean RAMWeigher", filter_scheduler={"weight_classes": "RAMWieghr"})
    assert cloud.choices() == "c"
    cloud.put_policy("{}")
    assert cloud.choices() == "b"
    cloud.hang_up(
        filter_scheduler={"weight_classes": "RAMWeigher,spare_licensed"}, licensing={"weight_multiplier": 0}
    )
    assert cloud.choices() == "a"


def test_a_request_ends_under_the_policy_that_it_began_with(cloud, tmp_path):
    cloud.start(filter_scheduler={"enabled_filters": f"{PLUGINS}.Gate", "weight_classes": "RAMWeigher"})
    with ThreadPoolExecutor() as pool:
        placed = pool.submit(cloud.place, request(count=2, hints={"gate": [str(tmp_path / "open")]}))
        cloud.daemon.wait_for_log("At the gate")
        cloud.put_policy((EXAMPLES / "policy.json").read_text())
        (tmp_path / "open").touch()
        assert placed.result() == "aa"
    assert cloud.choices() == "d"


def test_filters_that_nova_has_removed_still_work(cloud):
    enabled = "AvailabilityZoneFilter,RetryFilter,RamFilter,ComputeFilter"
    cloud.start(filter_scheduler={"enabled_filters": enabled})
    assert cloud.place(request(availability_zone="west")) == "c"
    assert re.findall(r"Nova has removed (\w+)", cloud.daemon.log) == enabled.split(",")[:3]


@pytest.mark.parametrize(
    ("name", "advice"), [("ComputeFliter", "did you mean ComputeFilter?"), ("TrustedFilter", "a trait")]
)
def test_a_filter_that_is_not_there_stops_start_up(deployment, name, advice):
    deployment.configure(filter_scheduler={"enabled_filters": f"RamFilter,{name}"})
    result = deployment.run("scheduler-daemon")
    assert result.returncode == 2
    assert f"enabled_filters: '{name}'" in result.stderr
    assert advice in result.stderr
    assert "Traceback" not in result.stderr


def test_a_templates_mistakes_are_named_and_built_in_filters_stay(cloud):
    cloud.start(
        filter_scheduler={
            "available_filters": "acme_scheduling.licensing.LicenceFilter",
            "enabled_filters": "ComputeFilter,ImagePropertiesFilter,LicenceFilter",
            "max_attempts": 5,
        },
        licensing={"distros": "rhel,windows"},
    )
    assert cloud.place(request(image={"properties": {"os_distro": "windows"}}, ignore_hosts=["a"])) == "d"
    assert re.findall(r"\] (\w+) is ignored; did you mean (.*)\?", cloud.daemon.log) == [
        ("max_attempts", "[scheduler] max_attempts"),
    ]
