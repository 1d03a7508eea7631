"""The fault run's checker, on hand-made histories: bad ones, and good ones that look much like them."""

import pytest

from tools.fault_run.checker import DATA_LOSS, Promise, check
from tools.fault_run.history import (
    Aggregate,
    Call,
    Claim,
    Ending,
    Fault,
    Holding,
    Load,
    Report,
    Setup,
    Step,
    Totals,
)

OVERBOOKING, NOT_WHOLE, LEAK, FALSE_REFUSAL = Promise
NODES = ("n1", "n2")
LEASE = 10


def size(vcpus, group=None, ram=1):
    return Holding((vcpus, ram), group)


SMALL, FULL = size(1), size(4)


class Story:
    """Two nodes of four vCPUs. A call at a time lasts from 0.1 s before it to 0.1 s after."""

    def __init__(self):
        groups = {"apart": 1, "pairs": 2, "together": None, "racked": 1}
        self.records = [
            Setup(capacity=(4, 8), groups=groups, in_rack={"racked": 1}, lease=LEASE, down_time=3)
        ]
        self.claims, self.listed, self.down = {}, {node: {} for node in NODES}, set()
        self.reload(0, since=0)

    def call(self, at, request, instances, outcome="done", holding=SMALL, method="select", **details):
        details = {"start": at - 0.1, "end": at + 0.1, "holding": holding, **details}
        self.records.append(
            Call(method=method, request=request, instances=list(instances), outcome=outcome, **details)
        )

    def write(self, at, claims=None, listed=None):
        self.claims = {name: each for name, each in {**self.claims, **(claims or {})}.items() if each}
        self.listed.update(listed or {})
        self.records.append(Step(at=at, claims=claims or {}, listed=listed or {}, totals=self._totals()))

    def reload(self, at, since):
        tables = {"claims": dict(self.claims), "listed": dict(self.listed), "totals": self._totals()}
        self.records.append(Step(at=at, unseen_since=since, **tables))

    def grant(self, at, request, holding=SMALL, method="select", **nodes):
        self.call(at, request, nodes, "done", holding, method, nodes=list(nodes.values()))
        self.write(at, {name: Claim(node, holding, request) for name, node in nodes.items()})

    def run(self, at, node, **instances):
        confirmed = [name for name in instances if name in self.claims and self.claims[name].node == node]
        self.records.append(Report(node=node, listed=instances, start=at - 0.1, end=at + 0.1, outcome="done"))
        self.write(at, dict.fromkeys(confirmed), {node: instances})

    def load(self, at, **metadata):
        """One aggregate of both nodes."""
        aggregates = {"both": Aggregate(metadata, list(NODES))}
        self.records += [
            Load(aggregates=aggregates, start=at - 0.1, end=at + 0.1),
            Step(at=at, aggregates=aggregates),
        ]

    def fault(self, kind, start, end):
        self.records.append(Fault(kind=kind, start=start, end=end))

    def broken(self, running=None, held=None):
        return check([*self.records, Ending(running=running or {}, held=held or {})]).broken

    def _totals(self):
        totals = {}
        for node, listed in self.listed.items():
            claimed = {name: each.holding for name, each in self.claims.items() if each.node == node}
            used = [
                sum(
                    max(each[name].size[pool] for each in (listed, claimed) if name in each)
                    for name in {*listed, *claimed}
                )
                for pool in (0, 1)
            ]
            totals[node] = Totals(node not in self.down, tuple(used))
        return totals


@pytest.fixture
def story():
    return Story()


def only(promise, is_broken):
    return {promise} if is_broken else set()


def test_a_history_without_an_ending_is_refused(story):
    with pytest.raises(ValueError, match="finished run"):
        check(story.records)


class TestOverbooking:
    @pytest.mark.parametrize(("second", "bad"), [(size(2), False), (size(3), True), (size(1, ram=8), True)])
    def test_claims_past_capacity(self, story, second, bad):
        story.grant(1, "r1", size(2), a="n1")
        story.grant(2, "r2", second, b="n1")
        assert story.broken() == only(OVERBOOKING, bad)

    def test_a_batch_counts_its_own_instances(self, story):
        story.grant(1, "r", size(3), a="n1", b="n1")
        assert story.broken() == {OVERBOOKING}

    @pytest.mark.parametrize(("vcpus", "bad"), [(3, False), (4, True)])
    def test_a_resize_in_place_needs_the_larger_size(self, story, vcpus, bad):
        story.run(1, "n1", a=size(2), b=SMALL)
        story.grant(2, "r", size(vcpus), a="n1")
        assert story.broken() == only(OVERBOOKING, bad)

    def test_a_host_may_report_past_its_capacity(self, story):
        story.grant(1, "r", FULL, a="n1")
        story.run(2, "n1", b=FULL)
        assert story.broken() == set()

    @pytest.mark.parametrize(
        ("group", "nodes", "bad"),
        [
            ("apart", {"b": "n2"}, False),
            ("apart", {"b": "n1"}, True),
            ("apart", {"b": "n2", "c": "n2"}, True),
            ("pairs", {"b": "n1"}, False),
            ("pairs", {"b": "n1", "c": "n1"}, True),
            ("together", {"b": "n1", "c": "n1"}, False),
            ("together", {"b": "n2", "c": "n2"}, True),
            ("together", {"a": "n2"}, False),
        ],
    )
    @pytest.mark.parametrize("is_built", [False, True])
    def test_group_policy(self, story, group, nodes, bad, is_built):
        story.grant(1, "r1", size(1, group), a="n1")
        if is_built:
            story.run(2, "n1", a=size(1, group))
        story.grant(3, "r2", size(1, group), **nodes)
        assert story.broken() == only(OVERBOOKING, bad)

    @pytest.mark.parametrize(("ends", "bad"), [(LEASE, True), (LEASE + 1, False)])
    def test_a_claim_lasts_its_lease(self, story, ends, bad):
        story.grant(1, "r", a="n1")
        story.write(ends, {"a": None})
        assert story.broken() == only(OVERBOOKING, bad)

    @pytest.mark.parametrize(("outcome", "broken"), [("done", OVERBOOKING), ("unknown", NOT_WHOLE)])
    def test_an_earlier_release_may_not_end_a_later_claim(self, story, outcome, broken):
        story.call(1, "release", "a", outcome, method="release")
        story.grant(2, "r", a="n1")
        story.write(3, {"a": None})
        assert story.broken() == {broken}

    @pytest.mark.parametrize(("kind", "bad"), [(DATA_LOSS, False), ("redis restarted", True)])
    def test_only_a_loss_of_data_excuses_a_lost_claim(self, story, kind, bad):
        story.grant(1, "r", a="n1")
        story.fault(kind, 2, 4)
        story.claims.clear()
        story.reload(3, since=2)
        assert story.broken() == only(OVERBOOKING, bad)

    def test_a_running_instance_that_the_store_does_not_know(self, story):
        assert story.broken(running={"n1": ["a"]}) == {OVERBOOKING}


class TestMovesAndAggregates:
    @pytest.mark.parametrize("has_arrived", [False, True])
    @pytest.mark.parametrize(("second", "bad"), [("n1", True), ("n2", False)])
    def test_a_new_member_must_follow_one_that_moves(self, story, second, bad, has_arrived):
        member = size(1, "together")
        story.run(1, "n1", a=member)
        story.grant(2, "move", member, a="n2")
        if has_arrived:
            story.run(3, "n2", a=member)
        story.grant(4, "boot", member, b=second)
        assert story.broken() == only(OVERBOOKING, bad)

    @pytest.mark.parametrize(("name", "bad"), [("a", False), ("new", True)])
    def test_only_an_evacuation_may_leave_a_dead_host(self, story, name, bad):
        story.down.add("n1")
        story.run(1, "n1", a=size(1, "together"), b=size(1, "together"))
        story.grant(2, "r", size(1, "together"), **{name: "n2"})
        assert story.broken() == only(OVERBOOKING, bad)

    def test_an_evacuation_must_not_be_refused(self, story):
        story.down.add("n1")
        story.run(1, "n1", a=size(1, "together"), b=size(1, "together"))
        story.call(2, "r", "a", "no room", size(1, "together"))
        assert story.broken() == {FALSE_REFUSAL}

    @pytest.mark.parametrize(("group", "bad"), [("racked", True), ("apart", False)])
    def test_a_rack_holds_one_member(self, story, group, bad):
        story.load(1, rack="r1")
        story.grant(2, "r", size(1, group), a="n1", b="n2")
        assert story.broken() == only(OVERBOOKING, bad)

    def test_a_tenants_host_takes_no_other(self, story):
        story.load(1, filter_tenant_id="red")
        story.grant(2, "r", a="n1")
        assert story.broken() == {OVERBOOKING}

    def test_nothing_is_claimed_while_the_aggregates_are_lost(self, story):
        story.load(1, rack="r1")
        story.reload(2, since=1.5)
        story.grant(3, "r", a="n1")
        assert story.broken() == {OVERBOOKING}

    def test_a_late_claim_may_not_replace_a_later_one(self, story):
        story.call(1, "first", "a", "unknown", method="claim")
        story.grant(2, "second", method="claim", a="n2")
        story.write(3, {"a": Claim("n1", SMALL, "first")})
        assert story.broken() == {NOT_WHOLE}


class TestAllOrNothing:
    def test_half_a_batch(self, story):
        story.call(1, "r", "ab", "unknown")
        story.write(1, {"a": Claim("n1", SMALL, "r")})
        assert story.broken() == {NOT_WHOLE}

    def test_a_repeat_may_claim_again_for_the_half_that_was_not_built(self, story):
        story.grant(1, "r", a="n1", b="n2")
        story.run(2, "n1", a=SMALL)
        story.write(12, {"b": None})
        story.call(13, "r", "ab", nodes=["n1", "n2"])
        story.write(13, {"b": Claim("n2", SMALL, "r")})
        assert story.broken() == set()

    @pytest.mark.parametrize(("outcome", "bad"), [("busy", True), ("unknown", False)])
    def test_a_refused_request_holds_nothing(self, story, outcome, bad):
        story.call(1, "r", "a", outcome)
        story.write(1, {"a": Claim("n1", SMALL, "r")})
        assert story.broken() == only(NOT_WHOLE, bad)

    def test_an_answer_with_no_claim_behind_it(self, story):
        story.grant(1, "r", a="n1")
        story.call(2, "r", "a", nodes=["n2"])
        assert story.broken() == {NOT_WHOLE}

    @pytest.mark.parametrize(("repeated", "bad"), [(2, True), (5, False)])
    def test_a_repeat_moves_a_claim_only_off_a_silent_node(self, story, repeated, bad):
        story.run(0.5, "n1")
        story.grant(1, "r", a="n1")
        story.grant(repeated, "r", a="n2")
        assert story.broken() == only(NOT_WHOLE, bad)

    @pytest.mark.parametrize("is_wiped", [False, True])
    def test_a_repeat_after_the_build_claims_nothing_unless_redis_forgot(self, story, is_wiped):
        story.grant(1, "r", a="n1")
        story.run(2, "n1", a=SMALL)
        story.fault(DATA_LOSS if is_wiped else "feed trimmed", 3, 4)
        story.reload(4, since=3)
        story.grant(5, "r", a="n2")
        assert story.broken() == only(NOT_WHOLE, not is_wiped)

    def test_a_late_copy_does_not_undo_the_request_that_replaced_it(self, story):
        story.call(0.5, "r1", "a", "unknown")
        story.grant(1, "r1", a="n1")
        story.grant(2, "r2", a="n2")
        story.write(3, {"a": Claim("n1", SMALL, "r1")})
        assert story.broken() == {NOT_WHOLE}

    @pytest.mark.parametrize("outcome", ["error", "superseded"])
    def test_an_error_without_a_cause(self, story, outcome):
        story.call(1, "r", "a", outcome)
        assert story.broken() == {NOT_WHOLE}


class TestLeaks:
    @pytest.mark.parametrize("is_swept_later", [False, True])
    @pytest.mark.parametrize(("is_renewed", "bad"), [(False, True), (True, False)])
    def test_a_claim_that_outlives_its_lease(self, story, is_swept_later, is_renewed, bad):
        story.grant(1, "r", a="n1")
        if is_renewed:
            story.call(8, "r", "a", nodes=["n1"])
        story.grant(13, "other", b="n2")
        story.write(19, {"a": None} if is_swept_later else {})
        assert story.broken() == only(LEAK, bad)

    def test_a_lease_is_not_swept_while_no_worker_serves(self, story):
        story.grant(1, "r", a="n1")
        story.call(13, "other", "b", "unknown")
        story.write(19, {"a": None})
        assert story.broken() == set()

    def test_a_release_that_does_nothing(self, story):
        story.grant(1, "r", a="n1")
        story.call(2, "release", "a", method="release")
        assert story.broken() == {LEAK}

    @pytest.mark.parametrize(("outcome", "bad"), [("done", True), ("unknown", False)])
    def test_a_deleted_instance_that_stays_listed(self, story, outcome, bad):
        story.run(1, "n1", a=SMALL)
        story.records.append(Report(node="n1", listed={}, start=2, end=3, outcome=outcome))
        assert story.broken() == only(LEAK, bad)

    def test_totals_that_drift(self, story):
        story.records.append(Step(at=1, totals={"n1": Totals(True, (1, 0))}))
        assert story.broken() == {LEAK}

    def test_something_left_at_the_end(self, story):
        assert story.broken(running={"n1": ["a"]}, held={"n1": ["a", "b"]}) == {LEAK}


class TestRefusals:
    @pytest.mark.parametrize(
        ("instances", "holding", "details", "bad"),
        [
            ("a", size(3), {}, True),
            ("a", size(4), {}, False),
            ("a", size(1, ram=8), {}, False),
            ("ab", size(2), {}, True),
            ("abc", size(2), {}, False),
            ("a", size(3), {"ignored": "n1"}, False),
            ("a", size(2, "apart"), {}, True),
            ("a", size(3, "apart"), {}, False),
            ("abcd", size(1, "pairs"), {}, True),
            ("abcde", size(1, "pairs"), {}, False),
            ("a", size(2, "together"), {}, True),
            ("a", size(3, "together"), {}, False),
            ("x", size(4, "apart"), {}, True),
            ("a", size(3), {"method": "claim", "nodes": ["n1"]}, True),
            ("a", size(3), {"method": "claim", "nodes": ["n2"]}, False),
        ],
    )
    def test_what_counts_as_room(self, story, instances, holding, details, bad):
        story.run(1, "n1", x=size(1, "apart"))
        story.grant(2, "r1", size(2, "together"), y="n2")
        story.call(3, "r2", instances, "no room", holding, **details)
        assert story.broken() == only(FALSE_REFUSAL, bad)

    def test_losing_one_host_while_another_has_room(self, story):
        story.grant(1, "winner", FULL, a="n1")
        story.call(1, "loser", "b", "no room", FULL)
        assert story.broken() == {FALSE_REFUSAL}

    def test_one_full_moment_during_the_call_is_enough(self, story):
        story.run(1, "n1", a=FULL)
        story.run(3, "n2", b=FULL)
        story.run(4, "n2")
        story.call(3, "r", "c", "no room", start=2, end=5)
        assert story.broken() == set()

    def test_a_down_node_is_no_room(self, story):
        story.down.add("n2")
        story.run(1, "n1", a=FULL)
        story.call(2, "r", "b", "no room")
        assert story.broken() == set()

    def test_a_refusal_during_a_break_in_the_feed_is_not_judged(self, story):
        story.call(2, "r", "a", "no room")
        story.reload(3, since=1)
        assert story.broken() == set()
