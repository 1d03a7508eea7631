"""Where a request fits nowhere, `explain` and `capacity` say if a few moves would make room for it."""

import argparse
import shlex
from functools import cached_property

from scheduler_daemon.analysis.moves.make_room import moves_that_would_help
from scheduler_daemon.analysis.moves.planner import Planner
from scheduler_daemon.cli.output import counted, say
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.model.request import SelectCall
from scheduler_daemon.model.snapshot import FleetSnapshot

_PASSED_ON = ("config_file", "config_dir", "fleet", "vcpus", "ram", "disk", "zone", "spec")


class MoveAdvice:
    def __init__(
        self,
        arguments: argparse.Namespace,
        policy: Policy,
        snapshot: FleetSnapshot,
        fleet: OfflineFleet,
        requests: int,
    ) -> None:
        """`requests` is how many the command was given, since `plan make-room` takes only one."""
        self._arguments, self._sources = arguments, (policy, snapshot, fleet)
        self._request_file = arguments.request if requests == 1 and arguments.request else "FILE"

    @cached_property
    def _planner(self) -> Planner:
        return Planner(*self._sources)

    def on(self, call: SelectCall, wanted: int) -> dict[str, object] | None:
        if call.spec.is_rebuild or not (moves := moves_that_would_help(self._planner, call.spec, wanted)):
            return None
        words = ["schedctl", "plan", "make-room", *["--nova"] * self._arguments.nova]
        for name in _PASSED_ON:
            value = getattr(self._arguments, name)
            for each in value if isinstance(value, list) else [value] * (value is not None):
                words += [
                    f"--{name.replace('_', '-')}",
                    "=".join(each) if isinstance(each, tuple) else str(each),
                ]
        words += ["--request", self._request_file] * (self._arguments.vcpus is None)
        return {
            "moves": moves,
            "command": shlex.join([*words, "--count", str(wanted), "--max-moves", str(moves)]),
        }


def print_advice(advice: dict[str, object] | None) -> None:
    if advice:
        say()
        say(f"It would fit after {counted(int(str(advice['moves'])), 'move')}. To see them, run:")
        say(f"  {advice['command']}")
