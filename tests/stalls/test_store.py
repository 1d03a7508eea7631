"""What a request costs Redis grows no faster than the request, and only a change that matters refuses it."""

import itertools
import time
from contextlib import suppress
from unittest.mock import Mock

import pytest

from scheduler_daemon import api
from scheduler_daemon.service import attempts, scheduler
from scheduler_daemon.service.attempts import Attempts, CircuitBreaker
from scheduler_daemon.store import changes, claims
from scheduler_daemon.store.client import StoreUnavailable
from tests.builders import instance, node, spec, uid
from tests.harness.processes import wait_for
from tests.stalls import inputs
from tests.store.ledger import Ledger


@pytest.fixture
def ledger(new_redis):
    return Ledger(new_redis().url)


def megabytes(ledger):
    return ledger.store.redis.info("memory")["used_memory"] / 2**20


def test_three_thousand_instances_spread_over_as_many_racks(ledger):
    api.load_fleet(ledger.config, inputs.racks(3000, 1))
    assert len(set(ledger.place(inputs.spread_by_rack(), *range(3000)))) == 3000
    with pytest.raises(api.NoValidHost, match="0 of 3000 hosts fit"):
        ledger.place(inputs.spread_by_rack(), "one more")


def test_a_batch_stores_its_image_properties_once_and_every_reader_sees_them(ledger):
    ledger.load(node("h1", vcpus=1000, ram=2**20))
    before, request = megabytes(ledger), inputs.large_image()
    for _ in range(2):  # the second renews
        ledger.place(request, *range(500))
    assert megabytes(ledger) - before < 5
    ledger.release(*range(1, 500))
    (other := ledger.new_worker()).keep_up()
    for held in (ledger.dump().nodes[0].pending[0], other.table.claims[uid(0)].instance):
        assert held.image_properties == request.image.properties
    ledger.release(0)
    assert not ledger.store.redis.exists(ledger.store.key("images"), ledger.store.key("image_claims"))


def crowded(number):
    return node("h1", *(instance((number, each)) for each in range(100)), vcpus=200)


def test_the_feed_is_bounded_in_bytes_and_a_reader_that_keeps_up_never_reloads(new_redis):
    ledger = Ledger(new_redis().url, store={"feed_length": 500})
    for number in range(300):
        ledger.agent.report(crowded(number))
        assert ledger.used("h1") == 100
    assert ledger.store.redis.memory_usage(ledger.store.key("feed"), samples=0) < 500 * 3 * 1024
    assert ledger.worker.reader.reloads == 1


def test_a_redis_that_the_feed_has_filled_recovers(new_redis):
    ledger = Ledger(new_redis().url, DEFAULT={"service_down_time": 1, "report_interval": 0.2})
    ledger.load(node("free"))
    for number in range(800):
        ledger.agent.report(crowded(number % 2))
    ledger.store.redis.config_set("maxmemory", int((megabytes(ledger) - 4) * 2**20))
    with pytest.raises(StoreUnavailable):
        ledger.place(spec(), "a")

    def is_placed():
        with suppress(StoreUnavailable):
            return ledger.place(spec(), "a")

    wait_for(is_placed, seconds=10)


def test_no_reader_sees_part_of_a_large_load_of_aggregates(ledger, monkeypatch):
    ledger.load(node("h1"))
    ledger.worker.keep_up()
    monkeypatch.setattr(changes, "finish_change", Mock(return_value=False))  # as if the command had died
    monkeypatch.setattr(changes, "saving", lambda store: ledger.store.translating_errors())
    ledger.load(aggregates=[api.Aggregate(name=f"a{number}") for number in range(2500)])
    assert ledger.store.redis.hlen(ledger.store.key("aggregates")) == 1000
    ledger.worker.keep_up()
    assert len(ledger.worker.table.aggregates) == 2500


@pytest.mark.parametrize(
    ("edit", "decisions", "host"),
    [
        ({"hosts": ["elsewhere"], "metadata": {"note": "new"}}, 1, "h1"),
        ({"hosts": ["h1"], "metadata": {"filter_tenant_id": "another"}}, 2, "h2"),
        ({"hosts": ["h2"], "metadata": {"filter_tenant_id": "ours"}}, 2, "h2"),
    ],
)
def test_only_a_change_that_bears_on_a_plan_has_it_made_again(new_redis, monkeypatch, edit, decisions, host):
    ledger = Ledger(
        new_redis().url, scheduler={"max_attempts": 1, "limit_tenants_to_placement_aggregate": True}
    )
    ledger.load(node("h1", ram=2**20), node("h2"))
    decide, made = scheduler.decide, []

    def slowly(*given):
        made.append(decide(*given))
        ledger.load(aggregates=[api.Aggregate(name="unrelated", metadata={"edit": str(len(made))})])
        ledger.load(aggregates=[api.Aggregate(name="edited", **edit)])
        return made[-1]

    monkeypatch.setattr(scheduler, "decide", slowly)
    assert (ledger.place(spec(project_id="ours"), "a"), len(made)) == ([host], decisions)


def test_the_reasons_of_refusals_reach_the_log_and_the_last_error(new_redis, monkeypatch):
    ledger = Ledger(new_redis().url, scheduler={"request_deadline": 0.5})
    ledger.load(node("h1"))
    monkeypatch.setattr(attempts, "LOG", log := Mock())
    refusals = (claims.ClaimRefused(why, "'h1'") for why in itertools.cycle(["lacks VCPU", "node changed"]))
    monkeypatch.setattr(claims, "claim", Mock(side_effect=refusals))
    with pytest.raises(api.SchedulerBusy) as raised:
        ledger.place(spec(), "a")
    assert ["lacks VCPU" in str(raised.value), "node changed" in str(raised.value)] == [True, True]
    assert "h1" not in str(raised.value)
    assert log.info.call_args_list[1].args[1:] == (2, "node changed ('h1')")


def test_after_one_request_has_waited_out_an_outage_in_vain_those_behind_it_do_not_wait():
    breaker = CircuitBreaker()

    def tries(failures):
        step = Mock(side_effect=[*[StoreUnavailable("away")] * failures, None])
        try:
            for attempt in Attempts(0.7, breaker):
                with attempt:
                    step()
        except StoreUnavailable:
            breaker.open_until += 60 * (breaker.open_until > time.monotonic())  # however slow the machine
            return -step.call_count
        return step.call_count

    assert tries(99) < 0
    assert [tries(99), tries(99), tries(0), tries(1)] == [-1, -1, 1, 2]


def test_the_host_names_that_a_view_reads_first_follow_the_mirror(ledger):
    def on(host):
        return spec(extra_specs={"capabilities:host": host})

    ledger.load(node("a"), node("b"))
    ledger.place(spec(), "moved")
    assert ledger.place(on("b"), "moved") == ["b"]
    ledger.load(node("c"))
    assert ledger.place(on("c"), "new") == ["c"]


def test_a_shared_pool_under_a_new_name_is_searched_again(ledger):
    def pool(name, host, size, provider):
        providers = [api.Provider(name=provider, inventory={"DISK_GB": api.Inventory(size)})]
        return api.Aggregate(name=name, hosts=[host], providers=providers)

    inventory = {"VCPU": api.Inventory(8), "MEMORY_MB": api.Inventory(8192)}
    wanted = spec(extra_specs={"resources1:DISK_GB": "10"})
    pools = [pool("one", "a", 1, "s1"), pool("two", "b", 11, "s2")]
    ledger.load(node("a", inventory=inventory), node("b", inventory=inventory), aggregates=pools)
    assert ledger.place(wanted, "first") == ["b"]
    ledger.load(aggregates=[pool("one", "a", 50, "s3")])
    assert ledger.place(wanted, "second") == ["a"]


def test_image_properties_that_no_claim_uses_are_swept(ledger):
    ledger.load(node("h1"))
    ledger.place(inputs.large_image(), "a", "b")
    ledger.store.redis.hincrby(ledger.store.key("image_claims"), *ledger.store.scan("images"), 1)
    ledger.release("a", "b")
    assert ledger.store.scan("images")
    wait_for(lambda: ledger.worker.keep_up() or not ledger.store.scan("images"))
