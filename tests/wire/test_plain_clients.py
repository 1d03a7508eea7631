import json
import shutil
import subprocess
from collections import Counter

from docs.examples.follow_ledger import Claims
from scheduler_daemon import api
from tests.builders import GB, ROOT, claims_in, fleet, node, uid
from tests.conftest import started
from tests.harness.processes import Process, command_path, wait_for
from tests.harness.servers import find_program
from tests.wire.plain import envelope

SPEC = {"flavor": {"vcpus": 8, "memory_mb": 512}}


def selecting(name, **more):
    return {
        "method": "select_destinations",
        "version": "4.5",
        "args": {"spec_obj": SPEC, "instance_uuids": [uid(name)]},
        **more,
    }


def test_a_message_that_cannot_be_answered_is_logged_and_claims_nothing(deployment, config, plain):
    api.load_fleet(config, fleet(node("a")))
    daemon, address = deployment.start_daemon(), {"_msg_id": "1", "_reply_q": plain.queue}
    for body, properties, cause, is_answered in (
        ("\ufeff" + envelope(selecting("x")), {}, "byte-order mark", False),
        (envelope(selecting("x")), {"application_headers": address}, "AMQP property _msg_id", False),
        (envelope(selecting("x", version="9.0", **address)), {}, "not support RPC version 9.0", True),
        (
            envelope(selecting("x", args={"spec_obj": SPEC, "instance_uuid": uid("x")}, **address)),
            {},
            "instance_uuids?",
            True,
        ),
        ("not json", {}, "not a JSON object", False),
        (json.dumps(selecting("x")), {}, "not in the envelope", False),
        (json.dumps(selecting("x", **address)), {}, "not in the envelope", True),
        (
            json.dumps({"oslo.version": "2.0", "oslo.message": selecting("x", **address)}),
            {},
            "oslo.message",
            True,
        ),
        (envelope(selecting("x")), {"reply_to": plain.queue}, "AMQP property reply_to", True),
        (envelope(selecting("x", _reply_q=plain.queue)), {}, "no _msg_id", True),
        (envelope(selecting("x", _msg_id="1")), {}, "no _reply_q", False),
        (envelope(selecting("x", reply_queue=plain.queue)), {}, "'reply_queue'", False),
        (envelope(selecting("x", _msg_id="1", _reply_q="nowhere")), {}, "'nowhere' does not exist", False),
        (envelope(selecting("x", args=[], **address)), {}, "$.args", True),
    ):
        before = len(daemon.log)
        plain.publish(body, **properties)
        wait_for(lambda before=before, cause=cause: cause in daemon.log[before:], cause)
        assert not is_answered or cause in plain.reply()["failure"]["message"]
    assert (claims_in(api.dump_fleet(config)), "Traceback" in daemon.log) == ({}, False)
    plain.publish(envelope(selecting("cast")))
    wait_for(lambda: claims_in(api.dump_fleet(config)) == {uid("cast"): "a"})


def test_real_messages_match_the_schemas(deployment, config, plain):
    deployment.configure(notifications={"notification_format": "both", "ledger_events": True})
    api.load_fleet(config, fleet(node("a"), node("b")))
    deployment.start_daemon()
    plain.listen()
    batch = {"instance_uuids": [uid("x"), uid("y")], "return_objects": True}
    lent = plain.call("select_destinations", spec_obj=SPEC | {"preemptible": True}, **batch)["result"]
    (chosen,) = plain.call(
        "select_destinations", spec_obj=SPEC | {"preempt": True}, instance_uuids=[uid("z")]
    )["result"]
    assert chosen["evict"] == [uid("x")]
    assert plain.call("select_destinations", spec_obj=SPEC)["failure"]["class"] == "NoValidHost"
    assert (
        plain.call("select_destinations", spec_obj={}, instance_uuids=[uid("w")])["failure"]["class"]
        == "InvalidRequest"
    )
    node_uuid = lent[1][0]["nova_object.data"]["compute_node_uuid"]
    assert plain.call("claim", spec_obj=SPEC, instance_uuid=uid("w"), node_uuid=node_uuid)["result"] is False
    assert plain.call("release", instance_uuids=[uid("z")])["result"] is None
    wait_for(lambda: len(plain.notifications("scheduler.claim.released")) == 2)
    wait_for(lambda: len(plain.notifications("scheduler.select")) == 14)
    named = Counter(
        tuple(each["payload"].get("instance_uuids", ["versioned"]))
        for each in plain.notifications("scheduler.select")
    )
    assert named == {(uid("x"), uid("y")): 2, (uid("z"),): 2, (): 2, (uid("w"),): 1, ("versioned",): 7}


def test_the_node_conductor_boots_200_while_a_daemon_is_killed(
    deployment, config, rabbit_server, plain, tmp_path, request
):
    folder = shutil.copytree(ROOT / "docs" / "examples" / "node", tmp_path / "node")
    subprocess.run(
        [started(find_program, "npm"), "install", "--no-audit", "--no-fund"], cwd=folder, check=True
    )
    deployment.configure(notifications={"ledger_events": True})
    api.load_fleet(config, fleet(*(node(f"h{each}", vcpus=32, ram=64 * GB) for each in range(10))))
    first = deployment.start_daemon()
    plain.listen()
    copy = Claims(command_path("schedctl"), "--config-file", deployment.config_file)
    command = ["node", folder / "conductor.js", "200", "0.4"]
    conductor = Process(
        command, tmp_path / "conductor.log", env={"AMQP_URL": f"amqp://127.0.0.1:{rabbit_server.port}"}
    )
    request.addfinalizer(conductor.kill)
    wait_for(lambda: conductor.log.count('"built"') >= 20)
    first.kill()
    assert conductor.log.count('"state"') < 200
    deployment.start_daemon()
    assert conductor.popen.wait(120) == 0, conductor.log

    lines = [json.loads(line) for line in conductor.log.splitlines()]
    built = {each["uuid"]: each["node"] for each in lines if each.get("state") == "built"}
    states = Counter(each["state"] for each in lines if "state" in each)
    assert (states.total(), states.keys()) == (200, {"built", "released"})
    assert any(each.get("tried") for each in lines)
    assert any(each.get("event") == "scheduler.select_destinations.end" for each in lines)
    dump = api.dump_fleet(config)
    assert claims_in(dump) == built

    wait_for(
        lambda: plain.notifications("scheduler.claim")[-1]["payload"]["position"] == dump.ledger_position
    )
    for each in plain.notifications():
        copy.apply(each["event_type"], each["payload"])
    assert (copy.nodes, copy.dumps) == (built, 1)
