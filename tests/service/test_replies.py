"""The short way to the broker, which leans on private parts of oslo.messaging and py-amqp."""

import json

import pytest
from oslo_messaging._drivers.amqpdriver import AMQPIncomingMessage

from scheduler_daemon import api
from scheduler_daemon.formats.wire_requests import spec_object
from tests.builders import fleet, node, spec, uid
from tests.harness.processes import wait_for

HOST = "größe-💾"


@pytest.fixture
def stock_replies(deployment, closing, monkeypatch):
    """Serves with one thread, and lists the reply queues that the stock way was used for."""
    deployment.configure(DEFAULT={"executor_thread_pool_size": 1})
    deployment.configure(oslo_messaging_rabbit={"kombu_missing_consumer_retry_timeout": 0})
    config, queues, stock = api.Config([deployment.config_file]), [], AMQPIncomingMessage.reply
    monkeypatch.setattr(
        AMQPIncomingMessage, "reply", lambda self, *given: queues.append(self.reply_q) or stock(self, *given)
    )
    api.load_fleet(config, fleet(node(HOST, vcpus=9000, ram=2**24, disk=2**20)))
    closing(api.Service(config))
    return queues


def test_a_reply_of_many_frames_arrives_whole_by_the_short_way(stock_replies, client):
    client.select_destinations(spec(), [uid("first")])
    stock_replies.clear()
    answers = client.select_destinations(spec(), [uid(number) for number in range(600)])
    assert ([primary.host for (primary,) in answers], stock_replies) == ([HOST] * 600, [])


def test_a_caller_that_has_gone_upsets_no_later_reply(stock_replies, client, rabbit_server):
    client.select_destinations(spec(), [uid("first")])
    stock_replies.clear()
    call = {"method": "select_destinations", "version": "4.5", "args": {"spec_obj": spec_object(spec())}}
    body = {"oslo.version": "2.0", "oslo.message": json.dumps(call | {"_msg_id": "1", "_reply_q": "gone"})}
    with rabbit_server.connection() as connection:
        connection.Producer().publish(body, exchange="nova", routing_key="scheduler")
        wait_for(lambda: stock_replies)
    for number in range(3):
        assert client.select_destinations(spec(), [uid(number)])[0][0].host == HOST
    assert stock_replies == ["gone"]


def test_a_reply_arrives_after_the_broker_has_closed_the_connections(stock_replies, client, rabbit_server):
    for number in range(2):
        client.select_destinations(spec(), [uid(number)])
    rabbit_server.control("close_all_connections", "for a test")
    assert client.select_destinations(spec(), [uid("after")])[0][0].host == HOST


def test_text_that_is_not_unicode_in_a_context_loses_no_notification(stock_replies, client, rabbit_server):
    for number in range(1, 3):  # the first declares the queue, by the stock way
        client.select_destinations(spec(), [uid(number)], context=api.Context(roles=("\ud800",)))
        wait_for(lambda sent=2 * number: rabbit_server.queue_state("notifications.info") == (sent, 0))
