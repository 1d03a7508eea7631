"""Notifications reach Kafka, or are counted as dropped."""

from collections import Counter

import pytest

from scheduler_daemon import api
from scheduler_daemon.messaging import notification_sender, transport
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.service.preflight import review_config
from tests.builders import fleet, node, spec
from tests.harness.kafka import KafkaCluster
from tests.harness.processes import free_port, wait_for

START, END = "scheduler.select_destinations.start", "scheduler.select_destinations.end"


@pytest.fixture
def kafka(deployment):
    cluster = KafkaCluster()
    deployment.configure(oslo_messaging_notifications={"transport_url": cluster.url})
    return cluster


def test_they_arrive_while_the_daemon_runs(kafka, deployment, config, client, schedctl):
    api.load_fleet(config, fleet(node("h1")))
    deployment.start_daemon()
    client.select_destinations(spec(), None)
    wait_for(lambda: sorted(kafka.events("notifications.info")) == [END, START])
    assert not schedctl("status")["broker"].get("error")


def test_those_still_held_arrive_when_it_stops(kafka, deployment, config, client):
    deployment.configure(
        oslo_messaging_kafka={"producer_batch_timeout": 200}, notifications={"notification_format": "both"}
    )
    api.load_fleet(config, fleet(node("h1")))
    daemon = deployment.start_daemon()
    for _ in range(5):
        client.select_destinations(spec(), None)
    assert daemon.stop() == 0
    for topic in ("notifications.info", "versioned_notifications.info"):
        assert Counter(kafka.events(topic)) == {START: 5, END: 5}


def test_those_that_kafka_never_took_are_counted(monkeypatch):
    monkeypatch.setattr(notification_sender, "_FLUSH_SECONDS", 0.5)
    url = f"kafka://127.0.0.1:{free_port()}"
    config, tally = api.Config(overrides={"oslo_messaging_notifications": {"transport_url": url}}), Tally()
    sender = notification_sender.Sender(config, tally)
    for _ in range(3):
        sender.notifiers.unversioned.info(api.Context(), "event", {})
    sender.close()
    assert tally.read()["dropped_notifications", ""] == 3


def test_the_port_may_be_left_out():
    config = api.Config(overrides={"oslo_messaging_notifications": {"transport_url": "kafka://k1,k2:19092"}})
    assert transport.broker_address(config, for_notifications=True) == "k1:9092, k2:19092"


def test_a_missing_library_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "find_spec", lambda name: None)
    (path := tmp_path / "a.conf").write_text("[oslo_messaging_notifications]\ntransport_url = kafka://k1\n")
    (error,) = review_config([path], []).errors
    assert 'pip install ".[kafka]"' in error
