"""Operators' changes reach the log of every daemon."""

import re
import socket

from scheduler_daemon.store import operator_log
from scheduler_daemon.store.client import Store
from tests.builders import EXAMPLES, spec, uid
from tests.service.wire import Wire, recording


def changes_in(daemon):
    return re.findall(r"Change by (.*?) at \S+Z: (.*)", daemon.log)


def test_each_daemon_logs_each_change_once_with_who_made_it(
    deployment, config, client, schedctl, monkeypatch, closing, rabbit_server
):
    monkeypatch.setenv("LOGNAME", "root")
    monkeypatch.setenv("SUDO_USER", "ana")
    deployment.configure(scheduler={"workers": 2})
    first = deployment.start_daemon()
    deployment.configure(scheduler={"workers": 1})
    daemons = [first, deployment.start_daemon()]
    schedctl("fleet", "load", "--dry-run", EXAMPLES / "fleet.yaml")
    schedctl("fleet", "load", EXAMPLES / "fleet.yaml")
    client.select_destinations(spec(), [uid("a")])
    schedctl("host", "disable", "nowhere", status=2)
    expected = {
        ("claim", "release", uid("a")): f"Released 1 claim of {uid('a')}",
        ("host", "disable", "edge-1", "--reason", "fans"): "Disabled edge-1: fans",
        ("host", "enable", "edge-1"): "Enabled edge-1",
        ("aggregate", "set", "x", "note=a\nb"): r"Set note=a\nb on the aggregate x",
        ("aggregate", "add-host", "x", "edge-1"): "Added edge-1 to the aggregate x",
        ("aggregate", "remove-host", "x", "edge-1"): "Removed edge-1 from the aggregate x",
        ("aggregate", "delete", "x"): "Deleted the aggregate x",
        ("host", "retire", "edge-2"): "Retired edge-2, and took that out of edge. It held 0 instances.",
    }
    for command in expected:
        schedctl(*command)
    caller, recorded = closing(Wire(config, rabbit_server)), recording("update-aggregates")
    caller.client("4.1", fanout=True).cast({"user_id": "bo"}, "update_aggregates", **recorded["args"])
    for daemon in daemons:
        daemon.wait_for_log("Change by a cast")
    for daemon in daemons:
        daemon.stop()
        (_, load), *commands, (sender, cast) = changes_in(daemon)
        assert "fleet.yaml: Loaded 40 nodes" in load
        assert commands == [
            (f"root@{socket.gethostname()} (sudo from ana)", text) for text in expected.values()
        ]
        assert re.fullmatch(r"a cast from bo \(req-\S+\)", sender)
        assert cast.startswith("Set the aggregate")

    schedctl("host", "disable", "edge-3")
    (restarted := deployment.start_daemon()).wait_for_log("Disabled edge-3")
    assert len(changes_in(restarted)) == 1


def test_the_stored_log_is_bounded(config):
    store = Store(config.settings)
    for number in range(operator_log.KEPT + 5):
        operator_log.append(store, "ana", f"{number} " + "x" * 3000)
    kept = operator_log.read_after(store, "")
    assert (len(kept), kept[0].what[:2], len(kept[0].what)) == (operator_log.KEPT, "5 ", 2001)
