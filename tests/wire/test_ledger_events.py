from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from docs.examples.follow_ledger import Claims
from scheduler_daemon import api
from scheduler_daemon.messaging.notification_sender import Sender
from scheduler_daemon.model.ledger_events import LedgerReset
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.service.event_relay import EventRelay
from scheduler_daemon.store import hosts as stored_hosts
from scheduler_daemon.store.ledger_events import EventQueue
from tests.builders import GB, claims_in, fleet, instance, node, spec, uid
from tests.harness.processes import command_path, free_port, wait_for
from tests.store.ledger import Ledger


def taken(queue):
    events = []
    while event := queue.take():
        events.append(event)
        queue.note_sent()
    return events


def told(queue):
    return [(type(each).__name__, getattr(each, "reason", None), each.node) for each in taken(queue)]


def test_every_way_in_which_a_claim_begins_and_ends(ledger):
    for name in "ab":
        ledger.agent.report(node(name))
    ledger.place(spec(), "before events were on")
    ledger.release("before events were on")
    assert ledger.dump().ledger_position is None
    assert list(map(type, taken(queue := EventQueue(ledger.store, "one")))) == [LedgerReset]
    created = ("ClaimCreated", None, "a")

    ledger.place(spec(), "x")
    ledger.place(spec(), "x")
    assert told(queue) == [created]
    assert ledger.claim(spec(), "x", "b")
    assert told(queue) == [("ClaimReleased", "replaced", "a"), ("ClaimCreated", None, "b")]
    ledger.agent.report(node("b", instance("x")))
    assert told(queue) == [("ClaimConfirmed", None, "b")]
    ledger.place(spec(), "y")
    ledger.release("y")
    assert told(queue) == [created, ("ClaimReleased", "released", "a")]
    ledger.place(spec(), "z")
    ledger.end_lease("z")
    ledger.agent.heartbeat()
    ledger.worker.keep_up()
    assert told(queue) == [created, ("ClaimExpired", None, "a")]
    ledger.place(spec(), "w")
    ledger.fall_silent("a")
    stored_hosts.forget(ledger.store, [("a", uid("w"))])
    assert told(queue) == [created, ("ClaimReleased", "removed", "a")]


def test_only_one_worker_sends_and_an_unsent_event_stays(ledger):
    ledger.load(node("a"))
    one, two = EventQueue(ledger.store, "one"), EventQueue(ledger.store, "two")
    taken(one)
    ledger.place(spec(), "x", "y")
    first = one.take()
    assert two.take() is None
    one.take(stops=True)
    assert [each.position for each in taken(two)] == [first.position, first.position + 1]
    assert ledger.dump().ledger_position == first.position + 1


@pytest.mark.parametrize("loss", ["everything", "a claim that ended with no event"])
def test_a_loss_shows_at_once_as_a_reset_and_a_gap(new_redis, loss):
    ledger = Ledger(new_redis().url)
    ledger.load(node("a"))
    taken(queue := EventQueue(ledger.store, "one"))
    ledger.place(spec(), "x")
    (last,) = taken(queue)
    ledger.store.redis.flushall() if loss == "everything" else ledger.store.redis.delete(
        ledger.store.key("claims")
    )
    (reset,) = taken(queue)
    assert (type(reset), reset.position > last.position + 1) == (LedgerReset, True)


def test_two_daemons_send_each_event_once_and_a_consumer_recovers_from_a_gap(
    deployment, config, client, plain
):
    deployment.configure(notifications={"ledger_events": True, "max_unread": 1})
    api.load_fleet(config, fleet(node("a", vcpus=99, ram=99 * GB)))
    for _ in range(2):
        deployment.start_daemon()
    plain.listen()
    whole, gapped = (
        Claims(command_path("schedctl"), "--config-file", deployment.config_file) for _ in range(2)
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda each: client.select_destinations(spec(), [uid(each)]), range(40)))
    client.release([uid(each) for each in range(10)])
    dump, start = api.dump_fleet(config), whole.position
    wait_for(lambda: len(plain.notifications("scheduler.claim")) >= 50)
    events = plain.notifications("scheduler.claim")
    assert [each["payload"]["position"] for each in events] == [*range(start + 1, start + 51)]
    for copy, heard in ((whole, events), (gapped, events[:5] + events[6:])):
        for each in heard:
            copy.apply(each["event_type"], each["payload"])
        assert copy.nodes == claims_in(dump)
    assert (whole.dumps, gapped.dumps) == (1, 2)


def test_an_event_stays_while_the_broker_is_away(ledger):
    url = f"rabbit://127.0.0.1:{free_port()}/"
    config = api.Config(overrides={"DEFAULT": {"transport_url": url}})
    with closing(Sender(config, Tally())) as sender, pytest.raises(api.SchedulerUnavailable):
        EventRelay(ledger.store, sender, "worker").relay()
    assert ledger.store.redis.xlen(ledger.store.key("events")) == 1
