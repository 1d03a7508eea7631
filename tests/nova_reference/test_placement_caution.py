"""What must not be repeated: a refused password, and a doubt that nobody has been watching."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scheduler_daemon import api
from scheduler_daemon.openstack.placement import PlacementClient
from scheduler_daemon.store import unconfirmed_writes
from scheduler_daemon.store.client import Store
from tests.builders import uid
from tests.harness.processes import wait_for


def test_a_password_that_keystone_refuses_is_not_tried_again_at_once(deployment):
    tries = []

    class Keystone(BaseHTTPRequestHandler):
        def do_POST(self):
            tries.append(self.rfile.read(int(self.headers["content-length"])))
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Keystone) as keystone:
        threading.Thread(target=keystone.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{keystone.server_port}/v3"
        deployment.configure(
            placement={"auth_type": "v3password", "auth_url": url, "user_id": "nova", "password": "wrong"}
        )
        placement = PlacementClient(api.Config([deployment.config_file]))
        for _ in range(3):
            with pytest.raises(api.SchedulerUnavailable, match=r"Keystone refused .* \[placement\]"):
                placement.ask("GET", "/resource_providers")
        keystone.shutdown()
    assert len(tries) == 1


def test_an_unconfirmed_write_lasts_only_while_it_is_watched(config, monkeypatch):
    store = Store(config.settings)
    doubts = {uid("a"): [unconfirmed_writes.UnconfirmedWrite("h1", {uid("h1"): {"VCPU": 1}})]}
    unconfirmed_writes.put_writes(store, doubts)
    assert store.redis.ttl(store.key("doubts")) > 0
    monkeypatch.setattr(unconfirmed_writes, "_UNWATCHED_SECONDS", 2)
    assert unconfirmed_writes.watch_writes(store) == doubts
    wait_for(lambda: not unconfirmed_writes.writes_of(store, uid("a")))
    store.close()
