"""Holds a history to the four promises.

The steps say what the ledger did and in what order. The calls and reports say what it was asked and what it
answered. Each is checked against the other, and no total that the store keeps is trusted. Where a history
leaves room for doubt, the checker finds no fault, and counts what it could not judge.
"""

import itertools
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import Enum

from msgspec.structs import replace

from tools.fault_run.history import POOLS, Call, Ending, Fault, Load, Report, Setup, Step
from tools.fault_run.rules import admits, broken_policy, has_room
from tools.fault_run.timeline import SLACK, Timeline

DATA_LOSS = "redis wiped"
ROLLBACK = "redis restored from an old snapshot"
_LOSSES = {DATA_LOSS, ROLLBACK}
_RECHECK_SECONDS = 1
# The broker may deliver a call twice when a connection breaks, and a worker may run a script twice.
_DUPLICATING = {"worker killed", "daemon killed", "broker restarted", "redis restarted", *_LOSSES}


class Promise(Enum):
    NO_OVERBOOKING = "No claim takes a node past its capacity or breaks a hard policy"
    ALL_OR_NOTHING = "A request claims everything or nothing, and repeating it is harmless"
    NO_LEAK = "Nothing stays held beyond one lease for an instance that no host runs"
    NO_FALSE_REFUSAL = "While a host has room, no request gets NoValidHost"


@dataclass
class Verdict:
    violations: dict = field(default_factory=lambda: {promise: [] for promise in Promise})
    counts: Counter = field(default_factory=Counter)

    @property
    def broken(self):
        return {promise for promise, found in self.violations.items() if found}


def check(records):
    return _Checker(records).run()


class _Checker:
    def __init__(self, records):
        of_kind = defaultdict(list)
        for record in records:
            of_kind[type(record)].append(record)
        if len(of_kind[Setup]) != 1 or len(of_kind[Ending]) != 1:
            raise ValueError("the history is not that of one finished run")
        (self.setup,), (self.ending,) = of_kind[Setup], of_kind[Ending]
        self.calls, self.reports, self.faults = of_kind[Call], of_kind[Report], of_kind[Fault]
        self.loads, self.heard = of_kind[Load], defaultdict(list)  # by node, its reports that arrived
        for report in sorted(self.reports, key=lambda each: each.start):
            self.heard[report.node] += [report] * (report.outcome == "done")
        self.restored = set()  # the instances and claims that an old snapshot may have brought back
        self.lingering = {
            id(call)
            for call in self.calls
            if call.outcome == "unknown" or self._during_fault(_DUPLICATING, call.start, call.end)
        }
        self.timeline = Timeline(of_kind[Step])
        self.verdict = Verdict()
        self.attempts, self.calls_about = defaultdict(list), defaultdict(list)
        for call in self.calls:
            self.attempts[call.request].append(call)
            for instance in call.instances:
                self.calls_about[instance].append(call)
        # A worker sweeps ended leases before it decides, so each decision bounds the time of a sweep.
        decisions = sorted(
            (call.start, call.end)
            for call in self.calls
            if call.method == "select" and call.outcome in ("done", "no room")
        )
        self.decision_starts = [start for start, _ in decisions]
        self.swept_by = list(itertools.accumulate((end for _, end in reversed(decisions)), min))[::-1]
        self.written_at = {}  # by instance: when its claim was last written, at the latest
        self.settled = set()  # requests and instances whose claims were confirmed or replaced
        self.maybe_settled = set()  # those, and the ones whose end went unseen

    def run(self):
        for before, step, after in self.timeline:
            self._check_step(before, step, after)
        for name, claim in self.timeline.last.claims.items():
            self._check_lease(name, claim, self.timeline.last_seen_at)
        for call in self.calls:
            self._check_answer(call)
        for report in self.reports:
            self._check_report(report)
        self._check_ending()
        return self.verdict

    def _fail(self, promise, at, text):
        self.verdict.violations[promise].append(f"{at:.3f}: {text}" if at else text)

    def _check_step(self, before, step, after):
        seen = step.unseen_since is None
        if seen:
            made = {
                name: each
                for name, each in step.claims.items()
                if each not in (None, before.claims.get(name))
            }
            self._check_fit(step, after, made)
            self._check_requests(before, step, after, made)
            self._count_arrivals(before, step)
        else:
            self.maybe_settled.update(
                (call.request, name)
                for call in self.calls
                if self._may_run(call, step.unseen_since, step.at)
                for name in call.instances
            )
        lost = not seen and self._during_fault(_LOSSES, step.unseen_since, step.at)
        for name, claim in before.claims.items():
            if after.claims.get(name) != claim:
                self._check_lease(name, claim, step.at if seen else step.unseen_since)
                if lost:
                    self.verdict.counts["pending claims that Redis lost"] += 1
                else:
                    self._check_end(name, claim, before, step, after)
        if lost:
            self.settled.clear()
            self.restored.update(after.claims.items())
        self.written_at.update(dict.fromkeys(step.claims, step.at))
        changed = [
            state.claims[name] for state in (before, after) for name in step.claims if name in state.claims
        ]
        for node in {*step.totals, *step.listed, *(claim.node for claim in changed)} & after.totals.keys():
            counted, held = after.totals[node].used, after.used(node)
            if counted != held:
                promise = Promise.NO_LEAK if counted > held else Promise.NO_OVERBOOKING
                self._fail(promise, step.at, f"the store counts {counted} on {node}, which holds {held}")

    def _check_fit(self, step, after, made):
        state = after.without_claims_of(made)
        for name, claim in made.items():
            self.verdict.counts["claims judged"] += 1
            node, group = claim.node, claim.holding.group
            if group and (how := broken_policy(self.setup, state, name, group, node)):
                text = f"{claim.request} broke the group policy on {node}: {how}"
                self._fail(Promise.NO_OVERBOOKING, step.at, text)
            self._check_aggregates(state, claim, step.at)
            self.verdict.counts["claims that evacuated a member"] += bool(
                group and state.reporters(name) and not any(map(state.is_up, state.reporters(name)))
            )
            state = state.with_claims({**state.claims, name: claim})
            amounts = (
                claim.holding.size,
                state.listed_size(name, node),
                state.used(node),
                self.setup.capacity,
            )
            for pool, asked, had, used, limit in zip(POOLS, *amounts, strict=True):
                if asked > had and used > limit:
                    text = f"{claim.request} took {node} past its capacity: {used} of {limit} {pool}"
                    self._fail(Promise.NO_OVERBOOKING, step.at, text)

    def _check_aggregates(self, state, claim, at):
        if not all(admits(state, claim.node, call.tenant) for call in self.attempts[claim.request]):
            self._fail(
                Promise.NO_OVERBOOKING, at, f"{claim.request} took {claim.node}, which is another tenant's"
            )
        begun = [each for each in self.loads if each.start <= at + SLACK]
        in_force = begun[-1:] if begun and begun[-1].end < at - SLACK else begun[-2:]
        if in_force and all(state.aggregates != each.aggregates for each in in_force):
            self._fail(
                Promise.NO_OVERBOOKING, at, f"{claim.request} claimed without the operator's aggregates"
            )

    def _check_requests(self, before, step, after, made):
        def fail(text):
            self._fail(Promise.ALL_OR_NOTHING, step.at, text)

        for name, claim in made.items():
            request, old = claim.request, before.claims.get(name)
            causes = [
                call
                for call in self.attempts[request]
                if self._may_run(call, step.at, step.at)
                and (call.outcome == "done" or self._may_linger(call))
            ]
            if not causes:
                fail(f"{request} claimed for {name}, though it was refused or not under way")
                continue
            if (claim.holding, name in causes[0].instances) != (causes[0].holding, True):
                fail(f"{request} claimed for {name} what it did not ask for")
            if causes[0].method == "claim":
                continue
            for other in causes[0].instances:
                is_claimed = other in after.claims and after.claims[other].request == request
                if not is_claimed and (request, other) not in self.maybe_settled:
                    fail(f"{request} claimed for {name} and not for {other}")
            if (request, name) in self.settled:
                fail(f"{request} claimed again for {name}, after its claim was confirmed or replaced")
            if old and old.request == request and self._is_surely_up(old.node, step.at):
                fail(f"a repeat of {request} moved {name} off {old.node}, which was up")

    def _check_end(self, name, claim, before, step, after):
        """A claim that ends for no reason gives away room that a conductor is about to build on."""
        seen, successor = step.unseen_since is None, after.claims.get(name)
        since = step.at if seen else step.unseen_since
        listed = step.listed.get(claim.node, {}).get(name)
        confirmed = listed and (name not in before.listed_on(claim.node) or listed.size == claim.holding.size)
        if not seen or confirmed or successor:
            self.maybe_settled.add((claim.request, name))
        if seen and (confirmed or (successor and successor.request != claim.request)):
            self.settled.add((claim.request, name))
        if seen and successor:
            self._check_order(self.attempts[successor.request], claim, step.at)
        if confirmed or successor or (name, claim) in self.restored:
            return
        if before.listed_size(name, claim.node) == claim.holding.size:
            self.maybe_settled.add((claim.request, name))  # any report confirms it, even an unchanged one
            return
        if causes := [
            call
            for call in self.calls_about[name]
            if (call.method == "release" or not seen) and self._may_run(call, since, step.at)
        ]:
            if seen and not self._may_have_expired(claim, since, step.at):
                self._check_order(causes, claim, step.at)
            return
        if not seen and any(
            each.node == claim.node and name in each.listed and each.start <= step.at + SLACK
            for each in self.reports
        ):
            return
        if not self._may_have_expired(claim, since, step.at):
            text = f"the claim of {claim.request} for {name} ended early, and nobody had asked for that"
            self._fail(Promise.NO_OVERBOOKING, step.at, text)
        self.verdict.counts["claims that expired"] += 1

    def _may_have_expired(self, claim, since, at):
        attempts = self.attempts[claim.request]
        renewals = [call.start for call in attempts if call.outcome == "done" and call.end < since - SLACK]
        leased = max(renewals, default=min((call.start for call in attempts), default=0))
        return at + SLACK >= leased + self.setup.lease

    def _check_order(self, causes, claim, at):
        """One of these calls has ended the claim. Some one of them must not have been overtaken by it."""
        made = self.attempts[claim.request][0].start if self.attempts[claim.request] else 0

        def is_late(call):
            first = self.attempts[call.request][0]
            if call.start < made or first.start >= made:
                return call.start < made
            return (
                first.method != "select"
                and first.outcome in ("done", "no room")
                and not self._during_fault(_LOSSES, first.start, at)
            )

        causes = [call for call in causes if call.start <= at + SLACK and call.request != claim.request]
        if causes and all(map(is_late, causes)):
            self._fail(
                Promise.ALL_OR_NOTHING, at, f"a late copy of {causes[0].request} undid {claim.request}"
            )

    def _check_lease(self, name, claim, held_until):
        attempts = [call for call in self.attempts[claim.request] if call.start <= held_until + SLACK]
        renewals = [call.end for call in attempts]
        if any(map(self._may_linger, attempts)):
            if attempts[0].method == "claim":
                return  # its renewals leave no trace in the feed, so only the ending can tell
            renewals.append(self.written_at[name])
        due = max(renewals, default=self.written_at[name]) + self.setup.lease
        if (name, claim) in self.restored:
            due = max(due, self.written_at[name])
        # A claim waits until its agent has been heard, and the sweep looks again each second.
        heard = self.heard[claim.node]
        next_one = bisect_right(heard, due - _RECHECK_SECONDS, key=lambda each: each.start)
        if next_one < len(heard) and heard[next_one].end > due:
            due = heard[next_one].end + 2 * _RECHECK_SECONDS
        for fault in self.faults:
            if fault.kind.startswith("redis") and fault.start < due + _RECHECK_SECONDS:
                due = max(due, fault.end + 2 * _RECHECK_SECONDS)
        first = bisect_right(self.decision_starts, due + SLACK)
        if first < len(self.swept_by) and self.swept_by[first] < held_until - SLACK:
            text = f"the claim of {claim.request} for {name} outlived its lease by {held_until - due:.3f} s"
            self._fail(Promise.NO_LEAK, held_until, text)

    def _check_answer(self, call):
        if call.outcome == "error":
            self._fail(Promise.ALL_OR_NOTHING, call.end, f"{call.request} failed: {call.error}")
        if call.outcome == "superseded" and not any(
            (call.request, name) in self.maybe_settled for name in call.instances
        ):
            self._fail(Promise.ALL_OR_NOTHING, call.end, f"{call.request} was superseded by nothing")
        if call.outcome not in ("done", "no room"):
            return
        if call.method != "select":
            # A copy gets the answer that the first had, or does nothing if it has been overtaken.
            first, *_ = earlier = [each for each in self.attempts[call.request] if each.start <= call.start]
            if call.outcome == "no room" and any(each.outcome == "done" for each in earlier):
                self.verdict.counts["late claims that were ignored"] += 1
                return
            call = replace(call, start=first.start)
        if (states := self.timeline.during(call)) is None:
            self.verdict.counts["answers not judged, for a break in the feed"] += 1
        elif call.outcome == "no room":
            self.verdict.counts["refusals judged"] += 1
            if all(has_room(self.setup, state, call) for state in states):
                text = f"{call.request} was refused, though there was room from its start to its end"
                self._fail(Promise.NO_FALSE_REFUSAL, call.end, text)
        elif call.method == "release":
            if any(all(name in state.claims for state in states) for name in call.instances):
                self._fail(Promise.NO_LEAK, call.end, f"{call.request} left a claim that it had released")
        elif len(call.nodes) != len(call.instances) or not any(
            all(map(state.holds, call.instances, call.nodes)) for state in states
        ):
            text = f"{call.request} was given {call.nodes}, which the store did not hold for it"
            self._fail(Promise.ALL_OR_NOTHING, call.end, text)

    def _check_report(self, report):
        states = self.timeline.during(report) if report.outcome == "done" else None
        if states and all(state.listed_on(report.node) != report.listed for state in states):
            extra = states[-1].listed_on(report.node).keys() - report.listed.keys()
            promise = Promise.NO_LEAK if extra else Promise.NO_OVERBOOKING
            self._fail(promise, report.end, f"the store did not take the report of {report.node}")

    def _check_ending(self):
        running, held = self.ending.running, self.ending.held
        for node in sorted({*running, *held}):
            runs, holds = set(running.get(node, ())), set(held.get(node, ()))
            if holds - runs:
                self._fail(Promise.NO_LEAK, None, f"at the end {node} still holds {sorted(holds - runs)}")
            if runs - holds:
                text = f"at the end nothing is held on {node} for {sorted(runs - holds)}"
                self._fail(Promise.NO_OVERBOOKING, None, text)

    def _count_arrivals(self, before, step):
        """What a host reports counts even past capacity, so these are no violations."""
        for node in step.listed.keys() & before.totals.keys():
            self.verdict.counts["instances that a host listed when they had no claim there"] += sum(
                not before.holds(name, node) for name in step.listed[node]
            )

    def _may_linger(self, call):
        """Whether a copy of the call may yet run, at any time after the caller has stopped waiting."""
        return id(call) in self.lingering

    def _may_run(self, call, since, until):
        return call.start - SLACK <= until and (since <= call.end + SLACK or self._may_linger(call))

    def _during_fault(self, kinds, since, until):
        return any(each.kind in kinds and each.start <= until and since <= each.end for each in self.faults)

    def _is_surely_up(self, node, at):
        return any(
            each.end + SLACK < at < each.start + self.setup.down_time - SLACK for each in self.heard[node]
        )
