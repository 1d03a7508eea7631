"""What release 1 showed and stored. tools/record_release.py made the data, which never changes."""

import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress

import pytest
import yaml

from conductor_stub import cli as stub
from scheduler_daemon import api
from scheduler_daemon.cli import agent, daemon, nova_sync, schedctl
from scheduler_daemon.conf.registration import known_options
from scheduler_daemon.engine import catalog
from scheduler_daemon.formats.wire_requests import parse_select_call
from scheduler_daemon.store.claims import Claimant
from tests.builders import DATA, claims_in, group, instance, node, spec, uid
from tests.harness.monitoring import Monitor
from tests.harness.processes import wait_for

RELEASE = DATA / "release-1"
RECORD = json.loads((RELEASE / "record.json").read_text())
DUMP = json.loads((RELEASE / "dump.json").read_text())
COMMANDS = {
    "scheduler-daemon": daemon,
    "scheduler-agent": agent,
    "scheduler-nova-sync": nova_sync,
    "schedctl": schedctl,
    "conductor-stub": stub,
}


def contents(dump):
    """A dump less what depends on the moment, and less the flags that are off."""
    hosts = [{key: value for key, value in host.items() if value and key != "down"} for host in dump["hosts"]]
    return dump["aggregates"], dump["groups"], hosts


def test_public_names():
    assert set(RECORD["api"]) <= set(api.__all__)
    for name, attributes in RECORD["attributes"].items():
        assert set(attributes) <= set(dir(getattr(api, name))), name


def test_commands_and_flags(capsys):
    for command, flags in RECORD["flags"].items():
        name, *words = command.split()
        with pytest.raises(SystemExit, match="0"):
            COMMANDS[name].main([*words, "--help"])
        assert set(flags) <= set(re.findall(r"--[a-z-]+", capsys.readouterr().out)), command


def test_options_and_rules():
    for section, options in RECORD["options"].items():
        assert set(options) <= known_options()[section].keys()
    assert set(RECORD["rules"]) - {*catalog.FILTERS, *catalog.WEIGHERS} == {"TrustedFilter"}  # always refused


def test_metrics(deployment):
    monitor = Monitor(deployment)
    deployment.start_daemon()
    exported = set(re.findall(r"^# TYPE scheduler_(\w+)", monitor.get("/metrics")[1], re.MULTILINE))
    assert set(RECORD["metrics"]) <= exported


@pytest.mark.parametrize(("name", "digest"), RECORD["digests"].items())
def test_the_digest_by_which_a_repeat_is_known(name, digest):
    call = parse_select_call(json.loads((DATA / "conductor-calls" / name).read_text()))
    assert Claimant.of_select(call, api.Context()).digest == digest


@pytest.mark.parametrize("name", ["dump.json", "dump.yaml"])
def test_its_dumps_load_whole(deployment, name):
    deployment.load(RELEASE / name)
    assert contents(deployment.dump()) == contents(DUMP)


def test_its_hand_written_files_load_whole(deployment):
    for name in ("fleet.yaml", "numa-fleet.yaml"):
        deployment.load(RELEASE / name)
    dump = yaml.safe_load(deployment.run("schedctl", "fleet", "dump").stdout)
    expected = [
        host | {"instances": [each for each in host["instances"] if not each.get("pending")]}
        for host in DUMP["hosts"]
        if not host.get("agent")
    ]
    assert contents(dump | {"groups": []}) == contents(DUMP | {"hosts": expected, "groups": []})


def test_its_redis_data_opens_whole_and_serves(deployment, new_redis, closing):
    redis = new_redis()
    redis.stop()
    shutil.copy(RELEASE / "dump.rdb", redis.folder)
    redis.start()
    leases = redis.client.zrange("scheduler:leases", 0, -1)
    redis.client.zadd("scheduler:leases", dict.fromkeys(leases, (redis.client.time()[0] + 600) * 1000))
    deployment.configure(store={"url": redis.url, "key_prefix": "scheduler", "recovery_time": 1})
    assert contents(deployment.dump()) == contents(DUMP)
    assert deployment.run("schedctl", "audit").returncode == 0

    config = api.Config([deployment.config_file])
    closing(api.Reporter(config)).report(node("reported-1", instance("running", 2, group="g")))
    deployment.start_daemon()
    client, before = closing(api.SchedulerClient(config)), claims_in(api.dump_fleet(config))

    request = spec(2, instance_group=group(), instance_uuid=uid("pending"))
    digest = json.loads(redis.client.hget("scheduler:claims", uid("pending")))["digest"]

    def repeat():
        with suppress(api.SchedulerUnavailable):
            return client.select_destinations(request, [uid("pending")])

    assert wait_for(repeat)[0][0].node == RECORD["claim"]["node"]
    assert claims_in(api.dump_fleet(config)) == before
    assert json.loads(redis.client.hget("scheduler:claims", uid("pending")))["digest"] == digest


def test_a_program_written_for_it(deployment):
    command = [sys.executable, RELEASE / "client_program.py", deployment.config_file, RELEASE / "fleet.yaml"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == {
        "built": ["own", "nova", {"VCPU": 3, "MEMORY_MB": 2048}],
        "refused": "No valid host was found. 0 of 41 hosts fit:"
        " 40 not the requested host, 1 lack VCPU (asked 3).",
        "moved": ["edge-1", "edge-10", True],
        "pending": ["edge-10"],
        "disabled": False,
        "heard": ["scheduler.select_destinations", "req-"],
    }
