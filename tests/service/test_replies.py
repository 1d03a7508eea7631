"""Replies, and callers that have gone."""

import json
import threading

import pytest

from scheduler_daemon import api
from scheduler_daemon.formats.wire_requests import spec_object
from tests.builders import fleet, node, spec, uid
from tests.harness.processes import wait_for

HOST = "größe-💾"


@pytest.fixture(autouse=True)
def one_thread(deployment, closing):
    deployment.configure(DEFAULT={"executor_thread_pool_size": 1})
    config = api.Config([deployment.config_file])
    api.load_fleet(config, fleet(node(HOST, vcpus=9000, ram=2**24, disk=2**20)))
    closing(api.Service(config))


def test_a_reply_of_many_frames_arrives_whole(client):
    answers = client.select_destinations(spec(), [uid(number) for number in range(600)])
    assert [primary.host for (primary,) in answers] == [HOST] * 600


@pytest.mark.parametrize("method", ["select_destinations", "no_such_method"])
def test_callers_that_have_gone_hold_no_thread(client, rabbit_server, method):
    def monitors():
        return [each for each in threading.enumerate() if "_watchdog" in each.name]

    call = {"method": method, "version": "4.5", "args": {"spec_obj": spec_object(spec())}, "_timeout": 2}
    with rabbit_server.connection() as connection:
        for number in range(100):
            message = json.dumps(call | {"_msg_id": "1", "_reply_q": f"gone-{number}"})
            body = {"oslo.version": "2.0", "oslo.message": message}
            connection.Producer().publish(body, exchange="nova", routing_key="scheduler")
    assert client.select_destinations(spec(), [uid("next")])[0][0].host == HOST
    wait_for(lambda: not monitors(), "the calls' monitors to end")


def test_a_reply_arrives_after_the_broker_has_closed_the_connections(client, rabbit_server):
    for number in range(2):
        client.select_destinations(spec(), [uid(number)])
    rabbit_server.control("close_all_connections", "for a test")
    assert client.select_destinations(spec(), [uid("after")])[0][0].host == HOST


def test_text_that_is_not_unicode_in_a_context_loses_no_notification(client, rabbit_server):
    for number in range(1, 3):
        client.select_destinations(spec(), [uid(number)], context=api.Context(roles=("\ud800",)))
        wait_for(lambda sent=2 * number: rabbit_server.queue_state("notifications.info") == (sent, 0))
