"""A plan is carried out wave by wave. Where each instance is shows how far an earlier run has come."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby

from msgspec.structs import replace

from conductor_stub.computes import BuildFailed, Computes
from conductor_stub.conductor import Outcome
from scheduler_daemon import api

_REPORT_SECONDS = 30  # for an agent to report what has been built or removed


class Stopped(api.SchedulerError):
    """The plan cannot go on. What has been done stands, and running it again does the rest if it can."""


class _Fleet:
    """This is the fleet at one moment."""

    def __init__(self, config: api.Config) -> None:
        self._config, self._snapshot = config, api.dump_fleet(config)
        self.nodes = {entry.report.node: entry for entry in self._snapshot.nodes}
        self.claims = {
            each.uuid: (node, each) for node, entry in self.nodes.items() for each in entry.pending
        }
        self.listed: dict[str, dict[str, api.Instance]] = defaultdict(dict)  # by UUID, then by node
        self.members: dict[str | None, set[str]] = defaultdict(set)
        for node, entry in self.nodes.items():
            for each in entry.report.instances:
                self.listed[each.uuid][node] = each
            for each in (*entry.report.instances, *entry.pending):
                self.members[each.group].add(each.uuid)

    @cached_property
    def specs(self) -> api.MoveSpecs:
        return api.MoveSpecs(self._config, self._snapshot)

    def has_arrived(self, move: api.PlannedMove) -> bool:
        return move.target in self.listed[move.instance]

    def is_done(self, move: api.PlannedMove) -> bool:
        """A dead source goes on listing the instance until it comes back."""
        holders = [
            node for node in self.listed[move.instance] if not (self.nodes[node].down and node == move.source)
        ]
        return holders == [move.target]

    def check(self, move: api.PlannedMove) -> None:
        listed, claim = self.listed[move.instance], self.claims.get(move.instance)
        if move.target not in self.nodes:
            raise Stopped(f"The fleet has changed: it has no node {move.target}")
        if not listed or not listed.keys() <= {move.source, move.target}:
            where = f"is on {', '.join(sorted(listed))}" if listed else "is gone"
            raise Stopped(f"The fleet has changed: {move.instance} {where}, and was on {move.source}")
        if not self.has_arrived(move):
            if claim and claim[0] != move.target:
                raise Stopped(f"The fleet has changed: {move.instance} is moving to {claim[0]}")
            if not listed[move.source].movable:
                raise Stopped(f"The fleet has changed: {move.instance} is not movable")


class Applier:
    def __init__(self, config: api.Config, client: api.SchedulerClient, computes: Computes) -> None:
        self._config, self._client, self._computes = config, client, computes

    def apply(self, moves: list[api.PlannedMove]) -> Iterator[Outcome]:
        fleet = _Fleet(self._config)
        for _, each in groupby(sorted(moves, key=lambda move: move.wave), lambda move: move.wave):
            wave = list(each)
            remaining = [move for move in moves if move.wave >= wave[0].wave]
            for move in remaining:
                fleet.check(move)
            if broken := fleet.specs.broken_hints(remaining):
                raise Stopped(f"The fleet has changed: {broken[0]}; make a new plan")
            made = {move: None for move in wave if not fleet.is_done(move)}
            if made:
                fleet = self._run_wave(fleet, list(made))
            for move in wave:
                step = f"moved from {move.source} to {move.target}" if move in made else "was there already"
                yield Outcome(move.instance, "active", move.target, steps=[f"wave {move.wave}: {step}"])

    def _run_wave(self, fleet: _Fleet, moves: list[api.PlannedMove]) -> _Fleet:
        if starting := [move for move in moves if not fleet.has_arrived(move)]:
            self._build(self._claim(fleet, starting), starting)
            fleet = self._wait_for(moves, _Fleet.has_arrived)
        for move in moves:
            source = fleet.nodes.get(move.source)
            if (
                source
                and not fleet.is_done(move)
                and not self._computes.destroy(move.source, move.instance, has_real_agent=source.agent)
            ):
                raise Stopped(f"{move.source}'s own host must remove {move.instance}; then run this again")
        return self._wait_for(moves, _Fleet.is_done)

    def _claim(self, fleet: _Fleet, moves: list[api.PlannedMove]) -> _Fleet:
        """Claim every target of a wave, or none. Return the fleet with those claims."""
        specs = {
            move: fleet.specs.of(fleet.listed[move.instance][move.source], move.source) for move in moves
        }
        together = {
            move: spec
            for move, spec in specs.items()
            if spec.instance_group and spec.instance_group.shares_a_host
        }
        try:
            for move, spec in specs.items():
                leads = move in together and not _left_behind(fleet, moves, move, spec)
                if not self._client.claim(
                    spec, move.instance, fleet.nodes[move.target].report.uuid, leads_group=leads
                ):
                    raise Stopped(
                        f"The fleet has changed: {move.target} no longer takes {move.instance}."
                        f" Wave {move.wave} was not begun; make a new plan"
                    )
            claimed = _Fleet(self._config)
            for move, spec in together.items():
                if claimed.members[spec.group_uuid] - fleet.members[spec.group_uuid]:
                    raise Stopped(
                        f"The fleet has changed: the affinity group of {move.instance} has a new member"
                    )
        except BaseException:
            self._client.release(move.instance for move in moves)
            raise
        return claimed

    def _build(self, claimed: _Fleet, moves: list[api.PlannedMove]) -> None:
        elsewhere = []
        for move in moves:
            if claimed.has_arrived(move):
                continue
            if move.instance not in claimed.claims or move.source not in claimed.listed[move.instance]:
                self._client.release(each.instance for each in moves)
                raise Stopped(f"The fleet has changed: {move.instance} or its claim is gone")
            old, instance = claimed.listed[move.instance][move.source], claimed.claims[move.instance][1]
            try:
                is_built = self._computes.put(move.target, move.instance, replace(instance, group=old.group))
            except BuildFailed:
                self._client.release(each.instance for each in moves)
                raise Stopped(f"The fleet has changed: it has no node {move.target}") from None
            elsewhere += [move.target] * (not is_built)
        if elsewhere:
            raise Stopped(
                f"Wave {moves[0].wave} is claimed, and the real hosts must build it"
                f" ({', '.join(sorted(set(elsewhere)))});"
                " then run this again"
            )

    def _wait_for(
        self, moves: list[api.PlannedMove], holds: Callable[[_Fleet, api.PlannedMove], bool]
    ) -> _Fleet:
        deadline = time.monotonic() + _REPORT_SECONDS
        while True:
            fleet = _Fleet(self._config)
            if not (late := [move for move in moves if not holds(fleet, move)]):
                return fleet
            fleet.check(late[0])
            if time.monotonic() > deadline:
                raise Stopped(f"No report shows the move of {late[0].instance}; run this again once one does")
            time.sleep(0.2)


def _left_behind(
    fleet: _Fleet, wave: list[api.PlannedMove], move: api.PlannedMove, spec: api.RequestSpec
) -> set[str]:
    """Return the members of a move's group that are neither on its target nor going there in this wave."""
    going = {each.instance for each in wave if each.target == move.target}
    return {uuid for uuid in fleet.members[spec.group_uuid] - going if move.target not in fleet.listed[uuid]}
