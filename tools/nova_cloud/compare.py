"""Measure nova-scheduler and our daemon in turns, on one seeded fleet with the same requests."""

import argparse
import logging
import sys
from dataclasses import dataclass, field

from tests.harness.servers import MissingServer
from tools.benchmark import workload
from tools.benchmark.report import row, spread
from tools.nova_cloud import seeding
from tools.nova_cloud.contenders import Load, NovaScheduler, PlacementFloor, Standalone, WriteThrough
from tools.nova_cloud.control_plane import control_plane, exit_on_sigterm

_TITLES = {
    "nova": "nova-scheduler, with its instance cache warm",
    "floor": "A server that only writes to Placement",
    "write_through": "Ours with Placement written through",
    "standalone": "Ours standalone",
}
SIDES = ("nova", "floor", "write_through", "standalone")


@dataclass
class Figures:
    """Rates and latencies are by side (those of `Contender.name`), with a value for each turn."""

    hosts: int
    load: Load
    calls_a_second: dict[str, list[float]] = field(default_factory=dict)
    latency_ms: dict[str, list[float]] = field(default_factory=dict)  # the median, with one caller
    sync_first_pass_seconds: float | None = None  # from the start of its process
    sync_idle_share: tuple[float, float] | None = None  # of one core: its own, and MariaDB's for it

    def ratios(self, side, other="nova"):
        """Return one side's calls a second over another's, in each turn."""
        rates = self.calls_a_second
        return [own / others for own, others in zip(rates[side], rates[other], strict=True)]


def measure(hosts, load, sides=SIDES, turns=3, seconds=6):
    """Starts every server that it needs, and stops them."""
    fleet = workload.fleet(hosts)
    _say("Starting MariaDB, Redis, RabbitMQ and Placement.")
    with control_plane() as plane:
        _say(f"Seeding {hosts:,} hosts.")
        seeding.seed(plane.database, fleet)
        plane.cleanup.callback(seeding.Heartbeats(plane.database).close)
        return _compete(plane, load, fleet, sides, turns, seconds)


def _compete(plane, load, fleet, wanted, turns, seconds):
    figures, sides = Figures(len(fleet.nodes), load), []
    if "nova" in wanted:
        # Before the sync, whose reads of the instances would look like those of a cold cache.
        _say("Starting nova-scheduler, and warming its cache.")
        sides.append(NovaScheduler(plane, load, fleet))
    if "write_through" in wanted:
        _say("Starting the sync, and watching it idle.")
        sides.append(ours := WriteThrough(plane, load, fleet))
        figures.sync_first_pass_seconds, figures.sync_idle_share = ours.first_pass_seconds, ours.idle_share()
    kinds = {"floor": PlacementFloor, "standalone": Standalone}
    sides += [kind(plane, load, fleet) for name, kind in kinds.items() if name in wanted]
    for side in sides:
        if side.name != "nova":  # which has served while its cache was checked
            side.turn(0, load.callers, seconds / 4)
    for turn in range(1, turns + 1):
        for side in sides[:: 1 if turn % 2 else -1]:
            figures.calls_a_second.setdefault(side.name, []).append(side.turn(turn, load.callers, seconds)[0])
            figures.latency_ms.setdefault(side.name, []).append(side.turn(turn, 1, seconds / 2)[1])
        _say(f"Turn {turn} of {turns} is done.")
    return figures


def _say(text):
    print(text, file=sys.stderr, flush=True)


def report(figures):
    def detail(side):
        rate, latency = spread(figures.calls_a_second[side], ".2f"), spread(figures.latency_ms[side], ".1f")
        return f"{rate} calls a second; {latency} ms with one caller"

    print(f"{figures.hosts:,} hosts, workers {figures.load.workers}, callers {figures.load.callers}.")
    measured = figures.calls_a_second.keys()
    for side in measured:
        print(f"{_TITLES[side]}\n    {detail(side)}")
    for side, other, form in (
        ("write_through", "nova", ".1f"),
        ("write_through", "floor", ".0%"),
        ("standalone", "nova", ".1f"),
    ):
        if {side, other} <= measured:
            row(
                _TITLES[side],
                figures.ratios(side, other),
                form,
                f"of the calls a second of: {_TITLES[other]}",
            )
    if figures.sync_idle_share:
        own, database = figures.sync_idle_share
        print(f"The sync's start and first pass, in bulk, took {figures.sync_first_pass_seconds:.1f} s.")
        print(f"Idle, it takes {own:.1%} of a core, and adds {database:.1%} to MariaDB's.")


def _positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return number


def main():
    parser = argparse.ArgumentParser(
        "compare", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--hosts", type=_positive, default=1000, help="each with ten instances")
    parser.add_argument("--workers", type=_positive, default=1, help="processes, on each side")
    parser.add_argument("--callers", type=_positive, default=8, help="threads")
    parser.add_argument("--turns", type=_positive, default=3, help="on each side")
    parser.add_argument("--seconds", type=_positive, default=6, help="for which a turn starts calls")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES, help="to measure")
    options = parser.parse_args()
    logging.disable()
    exit_on_sigterm()
    try:
        report(
            measure(
                options.hosts,
                Load(options.workers, options.callers),
                options.sides,
                options.turns,
                options.seconds,
            )
        )
    except MissingServer as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
