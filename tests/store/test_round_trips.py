"""A waiting request's catch-up travels with the claim before it."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from scheduler_daemon import api
from scheduler_daemon.store.feed import FeedReader, Lookup
from scheduler_daemon.store.mirror import StoreMirror
from tests.builders import group, node, spec, uid
from tests.harness.processes import wait_for
from tests.store.ledger import Ledger


def test_waiting_requests_need_one_round_trip_each_and_see_the_claims_before_them(ledger, monkeypatch):
    ledger.load(*(node(f"h{number}") for number in range(4)))
    worker, trips = ledger.worker, []
    worker.keep_up()
    exchange = worker.store._exchange
    monkeypatch.setattr(worker.store, "_exchange", lambda sent: trips.append(sent) or exchange(sent))
    with ThreadPoolExecutor(5) as pool:
        with worker.lock:
            answers = [pool.submit(ledger.place, spec(instance_group=group()), name) for name in "abcde"]
            wait_for(lambda: len(worker._waiting) == 5)
        errors = [type(answer.exception()) for answer in answers if answer.exception()]
    assert (errors, sorted(ledger.claims().values())) == ([api.NoValidHost], ["h0", "h1", "h2", "h3"])
    claims = [[command.script for command in sent] for sent in trips if sent[0].script == "claim"]
    assert claims[-4:] == [["claim", "catch_up"]] * 4


@pytest.mark.parametrize("is_the_same", [True, False])
def test_an_answer_from_ahead_serves_only_the_request_that_it_was_for(ledger, is_the_same):
    ledger.load(node("h1"))
    ledger.place(spec(), "a")
    reader, lookup = FeedReader(ledger.store, StoreMirror), Lookup([uid("b")])
    reader.catch_up()
    ledger.release("none")  # or the script would be loaded, and both would run twice
    ledger.end_lease("a")
    ledger.store.run("release", int, reader.ask_ahead(lookup), instances=[])
    ledger.load(node("later"))
    reader.catch_up(lookup if is_the_same else Lookup([uid("b")]))
    table = reader.copy
    assert (table.claims, reader.expired, "later" in table.row_of) == ({}, 1, not is_the_same)


def test_a_follower_that_fails_costs_the_script_before_it_nothing(new_redis):
    ledger = Ledger(new_redis().url)
    ledger.load(node("h1"))
    ledger.place(spec(), "a")
    reader, lookup = FeedReader(ledger.store, StoreMirror), Lookup()
    reader.catch_up()
    ledger.store.redis.script_flush()
    follower = reader.ask_ahead(lookup)
    assert (ledger.store.run("release", int, follower, instances=[uid("a")]), follower.reply) == (1, None)
    reader.catch_up(lookup)
    assert reader.copy.claims == {}


def test_more_claims_than_one_command_takes_are_all_leased_and_released(ledger):
    ledger.load(node("h1", vcpus=2000, ram=2**22, disk=2**20))
    ledger.place(spec(), *range(1100))
    assert ledger.store.redis.zcard(ledger.store.key("leases")) == 1100
    assert (ledger.release(*range(1100)), ledger.used("h1")) == (1100, 0)
