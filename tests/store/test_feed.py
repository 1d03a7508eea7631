import itertools
import random
from functools import partial

import numpy as np
import pytest

from scheduler_daemon.api import Aggregate, NoValidHost
from scheduler_daemon.fleet.fleet import COLUMNS, Fleet
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.store.feed import FeedReader
from scheduler_daemon.store.hosts import set_flags
from scheduler_daemon.store.mirror import StoreMirror
from scheduler_daemon.store.queries import read_nodes, read_view
from scheduler_daemon.store.snapshots import RawTables, read_snapshot, read_tables
from tests.builders import instance, node, spec


def columns(table):
    """By node name, since rows come in any order."""
    fleet, rows = Fleet(table), [table.row_of[name] for name in sorted(table.row_of)]
    found = {name: getattr(fleet, name)[rows].tolist() for name in COLUMNS}
    found["metric"] = np.nan_to_num(fleet.metric("m"), nan=-1)[rows].tolist()
    found["tagged"] = fleet.has_metadata("tag")[rows].tolist(), fleet.has_trait("CUSTOM_T")[rows].tolist()
    return found | {"instances": [table.instances(row) for row in rows], "nodes": sorted(table.row_of)}


def change_something(ledger, rng):
    name, choice = f"h{rng.randrange(12)}", rng.random()
    if choice < 0.45:
        instances = [instance(f"{name}-{number}", rng.randint(1, 2)) for number in range(rng.randrange(3))]
        extras = {"metrics": {"m": rng.random()}, "traits": ["CUSTOM_T"]} if rng.random() < 0.5 else {}
        ledger.agent.report(node(name, *instances, vcpus=rng.randint(4, 400), **extras))
    elif choice < 0.55:
        ledger.agent.remove(name)
    elif choice < 0.6:
        ledger.load(aggregates=[Aggregate(name="a", hosts=[name], metadata={"tag": "x"})])
    elif choice < 0.7:
        ledger.release(f"{name}-0")
    else:
        try:
            ledger.place(spec(rng.randint(1, 3)), f"{name}-0", worker=ledger.new_worker())
        except NoValidHost:
            ledger.agent.report(node(name))


def test_a_mirror_that_follows_the_feed_equals_a_fresh_reading(ledger):
    rng = random.Random(1)
    ledger.load(node("first"))
    reader = FeedReader(ledger.store, StoreMirror)
    for step in range(400):
        change_something(ledger, rng)
        if step % 10 == 0:
            reader.catch_up()
            assert columns(reader.copy) == columns(OfflineFleet(ledger.dump()).table)
    assert reader.reloads == 1


def test_writes_during_a_paged_load_are_not_lost(ledger):
    rng = random.Random(2)
    ledger.load(*(node(f"h{number}") for number in range(12)))

    class Disturbed(RawTables):
        left = 30

        def apply(self, *change):
            super().apply(*change)
            if self.left:
                self.left -= 1
                change_something(ledger, rng)

    reader = FeedReader(ledger.store, Disturbed)
    reader.catch_up()
    assert reader.copy.tables == read_tables(ledger.store).copy.tables


def test_a_reader_that_the_feed_has_left_behind_reloads(ledger):
    ledger.load(node("h1"))
    assert ledger.used("h1") == 0
    for vcpus in (1, 2, 3):
        ledger.agent.report(node("h1", instance("a", vcpus)))
        ledger.agent.report(node(f"new-{vcpus}"))
    ledger.store.redis.xtrim(ledger.store.key("feed"), 1, approximate=False)
    assert (ledger.used("h1"), len(ledger.worker.table)) == (3, 4)


def test_readers_go_on_when_the_whole_feed_is_deleted(ledger):
    ledger.load(node("h1"))
    ledger.place(spec(), "a")
    ledger.store.redis.delete(ledger.store.key("feed"))
    other = ledger.new_worker()
    ledger.place(spec(), "b", worker=other)
    assert ledger.used("h1") == 2


def test_more_than_a_page_of_news_and_a_batch_of_ended_leases(ledger):
    ledger.load(node("h1", vcpus=1000, ram=10**7))
    ledger.place(spec(), *range(450))
    for number in range(450):
        ledger.end_lease(number)
        ledger.agent.report(node("h2", vcpus=1, failed_builds=number))
    assert ledger.place(spec(1000), "big") == ["h1"]


def looks_of_a_snapshot(store):
    (entry,) = read_snapshot(store).nodes
    return not entry.down, len(entry.pending)


def looks_of_a_table(table):
    return table.column("up").item(), len(table.claims)


@pytest.mark.parametrize(
    "look",
    [
        looks_of_a_snapshot,
        lambda store: looks_of_a_table(read_view(store).table),
        lambda store: looks_of_a_table(read_nodes(store, ["h1"])),
    ],
    ids=["snapshot", "view", "nodes"],
)
def test_a_reading_shows_what_has_timed_out_whenever_a_worker_sweeps_it(ledger, look, monkeypatch):
    send, scan = ledger.store.send, ledger.store.redis.hscan
    for moment in range(14):
        ledger.agent.report(node("h1"))
        set_flags(ledger.store, ["h1"], forced_down=False)
        ledger.place(spec(), f"a{moment}")
        set_flags(ledger.store, ["h1"], forced_down=True)  # or the claim would wait for the agent
        ledger.end_lease(f"a{moment}")
        ledger.fall_silent("h1")
        steps = itertools.count()

        def then_sweep(command, *arguments, steps=steps, moment=moment, **options):
            reply = command(*arguments, **options)
            if next(steps) == moment:
                ledger.worker.keep_up()
            return reply

        monkeypatch.setattr(ledger.store, "send", partial(then_sweep, send))
        monkeypatch.setattr(ledger.store.redis, "hscan", partial(then_sweep, scan))
        assert look(ledger.store) == (False, 0), moment
