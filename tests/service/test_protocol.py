"""Nova's recorded exchanges, replayed over real RabbitMQ and Redis."""

import copy
import json

import oslo_messaging
import pytest

from scheduler_daemon import api
from scheduler_daemon.formats.wire_requests import parse_select_call, spec_object
from tests.builders import DATA, claims_in, uid
from tests.harness.processes import wait_for
from tests.service.wire import recording

SELECTS = sorted(path.stem for path in (DATA / "wire").glob("select-*.json") if "numa" not in path.name)
SECRETS = ("token-for-tests", "cell-secret", "db-secret")


@pytest.fixture
def daemon(deployment):
    deployment.configure(
        notifications={"notification_format": "both"}, scheduler={"workers": 2}, DEFAULT={"debug": True}
    )
    deployment.load(DATA / "wire/fleet.json")
    return deployment.start_daemon()


def comparable(value):
    """Without what differs from run to run, or is the inside of one of Nova's objects."""
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "_obj_requests" in value:
        return {"requests": value["_obj_requests"]}
    if value.get("nova_object.name") == "DestinationPayload":  # the recorded zones had other UUIDs
        data = value["nova_object.data"]
        value = {**value, "nova_object.data": {**data, "aggregates": len(data["aggregates"] or ())}}
    if "nova_object.changes" in value:
        value = {**value, "nova_object.changes": sorted(value["nova_object.changes"])}
    varying = ("message_id", "timestamp", "_unique_id", "_context_timestamp")
    return {key: key if key in varying else comparable(item) for key, item in value.items()}


def test_every_recorded_request_gets_the_recorded_reply_and_notifications(daemon, deployment, wire, config):
    assert len(SELECTS) == 8
    for name in SELECTS:
        recorded = recording(name)
        expected = comparable(
            [
                {**each, "publisher_id": each["publisher_id"].replace("lab", "test-host")}
                for each in recorded["notifications"]
            ]
        )
        if recorded["failure"]:
            with pytest.raises(oslo_messaging.RemoteError) as caught:
                wire.call(recorded["args"], recorded["context"], recorded["version"])
            assert caught.value.exc_type == "NoValidHost"
            assert (
                caught.value.value
                == "No valid host was found. 0 of 6 hosts fit: 6 cannot run the image (s390x)."
            )
        else:
            reply = wire.call(recorded["args"], recorded["context"], recorded["version"])
            assert comparable(reply) == comparable(recorded["result"]), name
        sent = wire.notifications(4)
        assert not any(secret in json.dumps(sent) for secret in SECRETS)
        if recorded["failure"]:
            plain, versioned = sent[2:]
            assert {each["priority"] for each in sent[2:]} == {"ERROR"}
            assert plain["payload"]["rejections"] == {"ImagePropertiesFilter": 6}
            assert (
                plain["payload"]["reason"]
                == versioned["payload"]["nova_object.data"]["reason"]
                == caught.value.value
            )
        else:
            added = [sent[2]["payload"].pop(key) for key in ("selections", "duration_ms")]
            assert added[0][0][0]["nodename"] == "compute-000004"
            assert added[1] > 0
            if len(added[0]) > 1:
                # Nova's .end shows the spec as its loop over the instances left it; ours repeats the request.
                expected[2]["payload"], expected[3]["payload"] = (
                    expected[0]["payload"],
                    expected[1]["payload"],
                )
        uuids = recorded["args"].get("instance_uuids", [])
        assert [each["payload"].pop("instance_uuids") for each in sent[::2]] == [uuids, uuids]
        assert comparable(sent[: len(expected)]) == expected, name
        assert set(claims_in(api.dump_fleet(config))) == (set() if recorded["failure"] else set(uuids)), name
        wire.client("1.0", namespace="scheduler_daemon").call({}, "release", instance_uuids=uuids)
    assert not any(secret in daemon.log for secret in SECRETS)


def test_no_secret_is_stored(daemon, wire, redis_server, deployment):
    recorded = recording("select-move")
    wire.call(recorded["args"], recorded["context"])
    feed = repr(redis_server.client.xrange(f"{deployment.prefix}:feed"))
    assert recorded["args"]["instance_uuids"][0] in feed
    assert not any(secret in feed for secret in SECRETS)


@pytest.mark.parametrize(
    "path", sorted((DATA / "conductor-calls").glob("*.json")), ids=lambda path: path.stem
)
def test_a_real_conductors_calls_parse_and_our_client_says_the_same(path):
    args = json.loads(path.read_text())
    call = parse_select_call(args)
    assert call.instance_uuids == args["instance_uuids"]
    assert (
        call.spec.flavor.vcpus == args["spec_obj"]["nova_object.data"]["flavor"]["nova_object.data"]["vcpus"]
    )
    assert parse_select_call({**args, "spec_obj": json.loads(json.dumps(spec_object(call.spec)))}) == call


def test_the_oldest_form_carries_groups_hints_and_retries():
    args = recording("select-4.0")["args"]
    args["request_spec"]["image"]["properties"] = {"architecture": "aarch64", "trait:CUSTOM_X": "required"}
    args["filter_properties"] = {
        "group_updated": True,
        "group_policies": ["affinity"],
        "group_hosts": ["h1"],
        "group_members": [uid("a")],
        "scheduler_hints": {"one": "x", "many": ["y", "z"]},
        "retry": {"num_attempts": 2, "hosts": [["h2", "n2"]]},
        "ignore_hosts": ["h3"],
    }
    spec = parse_select_call(args).spec
    assert spec.instance_group == api.ServerGroup(policy="affinity", hosts=["h1"], members=[uid("a")])
    assert spec.scheduler_hints == {"one": ["x"], "many": ["y", "z"]}
    assert spec.image.properties == {"hw_architecture": "aarch64", "traits_required": ["CUSTOM_X"]}
    assert (spec.retry.hosts[0].hypervisor_hostname, spec.ignore_hosts) == ("n2", ["h3"])


def test_newer_minor_versions_and_unknown_fields_are_accepted(daemon, wire):
    args = recording("select-4.5")["args"]
    args["spec_obj"]["nova_object.version"] = "1.99"
    args["spec_obj"]["nova_object.data"]["from_the_future"] = {"a": [1]}
    assert len(wire.call({**args, "new_argument": 1})[0]) == 2


def test_the_fanout_methods_are_served_and_aggregates_reach_the_store(daemon, wire, config):
    def cast(name):
        recorded = recording(name)
        wire.client(recorded["version"], fanout=True).cast(
            recorded["context"], recorded["method"], **recorded["args"]
        )

    def ssd():
        return [each for each in api.dump_fleet(config).aggregates if each.name == "ssd"]

    for name in ("update-instance-info", "sync-instance-info", "delete-instance-info"):
        recorded = recording(name)
        assert wire.client(recorded["version"]).call({}, recorded["method"], **recorded["args"]) is None
        cast(name)
    cast("update-aggregates")
    (aggregate,) = wait_for(ssd)
    assert (aggregate.metadata, aggregate.hosts) == ({"ssd": "true"}, ("compute-000001",))
    cast("delete-aggregate")
    wait_for(lambda: not ssd())
    assert " ERROR " not in daemon.log


def test_a_fanout_cast_is_applied_once_though_a_worker_sees_it_late(
    daemon, wire, config, redis_server, deployment
):
    slow = daemon.children[0]
    recorded = recording("update-aggregates")
    slow.suspend()
    try:
        wire.client("4.1", fanout=True).cast({}, "update_aggregates", **recorded["args"])
        wait_for(lambda: len(api.dump_fleet(config).aggregates) == 4)
        later = api.Aggregate(name="ssd", metadata={"ssd": "no longer"})
        api.load_fleet(config, api.FleetSnapshot(aggregates=[later]))
    finally:
        slow.resume()
    assert daemon.stop() == 0  # a drain hands the cast to the slow worker
    assert api.dump_fleet(config).aggregates[-1].metadata == later.metadata


def test_a_cast_is_answered_where_reply_to_says(daemon, wire, config):
    heard = wire.listen("my-conductor", "c1")
    for name, server in (("select-4.5", "c1"), ("select-no-valid-host", None)):
        recorded = recording(name)
        reply_to = {"topic": "my-conductor", "server": server}
        wire.client().cast(recorded["context"], "select_destinations", **recorded["args"], reply_to=reply_to)
        method, context, args = heard.get(timeout=30)
        assert args.pop("instance_uuids") == recorded["args"]["instance_uuids"]
        assert (context["request_id"], context["auth_token"]) == (recorded["context"]["request_id"], None)
        if recorded["failure"]:
            assert (method, list(args)) == ("scheduling_failed", ["reason"])
            assert args["reason"].startswith("No valid host was found. 0 of 6")
        else:
            assert (method, comparable(args)) == (
                "destinations_selected",
                {"selections": comparable(recorded["result"])},
            )


def test_a_cast_without_reply_to_claims_and_is_answered_by_its_notification(daemon, wire, config):
    args = recording("select-4.5")["args"]
    wire.client().cast({}, "select_destinations", **args)
    (selections,) = wire.notifications(4)[2]["payload"]["selections"]
    assert claims_in(api.dump_fleet(config)) == {args["instance_uuids"][0]: selections[0]["nodename"]}


def nested(depth):
    return [nested(depth - 1)] if depth else []


MALFORMED = [
    ("spec_obj.flavor.vcpus", -1),
    ("spec_obj.flavor.vcpus", "two"),
    ("spec_obj.flavor.vcpus", True),
    ("spec_obj.flavor.memory_mb", 10**30),
    ("spec_obj.flavor.memory_mb", 1.5),
    ("spec_obj.flavor.memory_mb", float("nan")),
    ("spec_obj.flavor.memory_mb", None),
    ("spec_obj.flavor.extra_specs", ["a"]),
    ("spec_obj.flavor", None),
    ("spec_obj.num_instances", 10_001),
    ("spec_obj.ignore_hosts", "h1"),
    ("spec_obj.availability_zone", "\ud800"),
    ("spec_obj.scheduler_hints", {"x": nested(100)}),
    ("spec_obj.instance_group", {"policy": "sticky"}),
    ("spec_obj.requested_destination", {"cell": {"uuid": "rabbit://cell:cell-secret@mq/"}}),
    ("spec_obj", "text"),
    ("spec_obj", None),
    ("instance_uuids", []),
    ("instance_uuids", ["not-a-uuid"]),
    ("instance_uuids", [uid("a"), uid("a").upper()]),
    ("instance_uuids", [uid(number) for number in range(10_001)]),
    ("instance_uuids", uid("a")),
    ("return_objects", "yes"),
    ("reply_to", {"server": "x"}),
]


def test_a_malformed_request_is_refused_by_field_and_sends_only_an_error(daemon, wire, config):
    before, good = api.dump_fleet(config), recording("select-4.5")["args"]
    for field, value in MALFORMED:
        args = holder = copy.deepcopy(good)
        *parents, last = field.split(".")
        for name in parents:
            holder = holder[name]["nova_object.data"]
        holder[last] = value
        with pytest.raises(oslo_messaging.RemoteError) as caught:
            wire.call(args)
        assert caught.value.exc_type == "InvalidRequest", caught.value
        assert caught.value.value.startswith(f"Invalid request: {field}"), field
        assert "cell-secret" not in str(caught.value)
    events = {each["event_type"] for each in wire.notifications(2 * len(MALFORMED))}
    assert (events, api.dump_fleet(config)) == ({"scheduler.select_destinations.error"}, before)
    assert wire.call(good)
    assert "Traceback" not in daemon.log
