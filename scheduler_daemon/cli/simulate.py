import argparse
from collections import Counter
from pathlib import Path
from typing import Any

from msgspec import structs

from scheduler_daemon.analysis.simulation import CLASSES, Outcome, simulate, without_instances
from scheduler_daemon.analysis.synthetic import synthetic_fleet, synthetic_trace
from scheduler_daemon.cli import chart, inputs, output
from scheduler_daemon.cli.output import amounts, say
from scheduler_daemon.cli.subcommands import Subcommands, amount_argument, count_argument
from scheduler_daemon.cli.tables import print_table
from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.policy_file import overlaid, read_policy_file
from scheduler_daemon.engine.configured_policy import checked_policy
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.fleet import Fleet
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.fleet.summary import summarize
from scheduler_daemon.formats.trace_file import MAX_ROWS, read_trace_file
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.snapshot import FleetSnapshot
from scheduler_daemon.model.trace import Lifetime, Size

_SIZES_SHOWN = 10
_WORDS = {"VCPU": "vCPUs", "MEMORY_MB": "memory", "DISK_GB": "disk"}


def add_to(subcommands: Subcommands) -> None:
    example = "simulate --synthetic --policy spread.conf --policy dense.conf --chart policies.png"
    parser = subcommands.add("simulate", _simulate, "replay a workload under one or more policies", example)
    parser.add_argument(
        "--fleet", metavar="FILE", help="default: the live fleet, or with --synthetic a made-up one"
    )
    workload = parser.add_mutually_exclusive_group(required=True)
    workload.add_argument(
        "--trace", metavar="FILE", help="CSV with start,end,vcpus,memory_mb; may be gzipped"
    )
    workload.add_argument(
        "--synthetic",
        nargs="?",
        const=10_000,
        type=count_argument,
        metavar="N",
        help="made-up requests (10000)",
    )
    parser.add_argument(
        "--policy",
        action="append",
        default=[],
        metavar="FILE",
        help="a .conf or .json to lay over the config; repeat it to compare",
    )
    parser.add_argument(
        "--instances",
        choices=("keep", "drop"),
        help="those that the fleet holds; default: drop them for a trace on the live fleet, else keep them",
    )
    parser.add_argument(
        "--max-moves",
        type=amount_argument,
        default=0,
        metavar="K",
        help="move up to K instances before rejecting a request",
    )
    parser.add_argument("--seed", type=int, default=1, help="for the workload and any random picks (1)")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the outcome, as .png, .svg or .pdf")


def _simulate(arguments: argparse.Namespace, config: Config) -> int:
    if arguments.chart:
        chart.check_chart_path(arguments.chart)
    paths, seed = list(dict.fromkeys(arguments.policy)), abs(arguments.seed)
    stems = Counter(Path(path).stem for path in paths)
    policies = {
        (Path(path).stem if stems[Path(path).stem] == 1 else path): _policy_with(config, path)
        for path in paths
    } or {"config": (config, inputs.read_policy(config))}
    made_up = arguments.synthetic and not arguments.fleet
    fleet = synthetic_fleet() if made_up else inputs.read_snapshot_for(arguments, config)
    held = len({each.uuid for node in fleet.nodes for each in (*node.report.instances, *node.pending)})
    # A cloud's trace lists the instances that it is running, which would otherwise count twice.
    drops = (
        arguments.instances == "drop"
        if arguments.instances
        else bool(arguments.trace and not arguments.fleet)
    )
    if drops:
        fleet = without_instances(fleet)
    kept = {"instances_kept": held * (not drops), "instances_dropped": held * drops}
    trace = (
        read_trace_file(arguments.trace, output.warn)
        if arguments.trace
        else _synthetic(arguments.synthetic, seed, fleet)
    )
    source = arguments.trace or f"A synthetic workload (seed {seed})"
    title = f"{source}: {len(trace)} requests on {len(fleet.nodes)}{' made-up' * bool(made_up)} hosts"
    outcomes = {}
    for name, (own_config, policy) in policies.items():
        own_config.make_global()  # where plugins read their options
        with output.progress(name, len(trace)) as advance:
            outcomes[name] = simulate(policy, fleet, trace, seed, advance, arguments.max_moves)
        if arguments.format == "json":
            output.print_json(
                {"policy": name, "synthetic": not arguments.trace, **kept, **_data(outcomes[name])}
            )
    if arguments.format == "table":
        say(f"{title}.")
        if held and drops:
            say(f"The hosts start without their {output.counted(held, 'instance')}; see --instances.")
        elif held:
            say(f"The hosts hold {output.counted(held, 'instance')} throughout; see --instances.")
        _print(outcomes)
    if arguments.chart:
        chart.draw_chart(arguments.chart, title, outcomes)
    return 0


def _policy_with(config: Config, path: str) -> tuple[Config, Policy]:
    if path.lower().endswith(".json"):
        return config, checked_policy(config, overlaid(config.settings, read_policy_file(path)))
    own = config.with_file(path)
    return own, inputs.read_policy(own)


def _synthetic(requests: int, seed: int, fleet: FleetSnapshot) -> list[Lifetime]:
    if requests > MAX_ROWS:
        raise InvalidInput(f"--synthetic: the limit is {MAX_ROWS} requests")
    resources = summarize(Fleet(OfflineFleet(fleet).table)).resources
    room = {
        name: resources[name].capacity - resources[name].used if name in resources else 0 for name in CLASSES
    }
    return synthetic_trace(requests, seed, room)


def _data(outcome: Outcome) -> dict[str, Any]:
    return {
        "requests": outcome.requests.total(),
        "rejected": outcome.rejected.total(),
        "rejected_vcpus": outcome.rejected_vcpus,
        "rejected_memory_mb": sum(size.memory_mb * count for size, count in outcome.rejected.items()),
        "rejected_resources": {name: outcome.rejected_of(name) for name in outcome.other_classes},
        "moves": outcome.moves,
        "moved_memory_mb": outcome.moved_mb,
        "first_refusal": outcome.first_refusal,
        "peak_use": {name: round(share, 4) for name, share in outcome.peak_use.items()},
        "stranded": {name: round(share, 4) for name, share in outcome.stranded.items()},
        "sizes": [
            {
                **structs.asdict(size),
                "resources": dict(size.resources),
                "requests": count,
                "rejected": outcome.rejected[size],
            }
            for size, count in sorted(outcome.requests.items())
        ],
    }


def _print(outcomes: dict[str, Outcome]) -> None:
    headings, all_of = [f">{name}" for name in outcomes], list(outcomes.values())
    say()
    print_table(
        ["", *headings],
        [
            ("Rejected requests", *(each.rejected.total() for each in all_of)),
            ("Rejected vCPUs", *(each.rejected_vcpus for each in all_of)),
            *(
                (f"Rejected {name}", *(each.rejected_of(name) for each in all_of))
                for name in all_of[0].other_classes
            ),
            *[("Moves", *(each.moves for each in all_of))] * any(each.moves for each in all_of),
            *(
                (f"Peak use of {_WORDS.get(name, name)}", *(f"{each.peak_use[name]:.1%}" for each in all_of))
                for name in all_of[0].peak_use
                if name in CLASSES or any(each.peak_use[name] for each in all_of)
            ),
            *(
                (f"Stranded {_WORDS[name]}", *(f"{each.stranded[name]:.1%}" for each in all_of))
                for name in CLASSES
            ),
        ],
    )
    rejected = sum((each.rejected for each in all_of), Counter[Size]())
    if worst := sorted(rejected, key=lambda size: -size.vcpus * rejected[size])[:_SIZES_SHOWN]:
        say()
        rows = [
            (_shown(size), all_of[0].requests[size], *(each.rejected[size] for each in all_of))
            for size in sorted(worst)
        ]
        print_table(["Most rejected sizes", ">Requests", *headings], rows)
        say()
        say(f"The first refusal: {next(each.first_refusal for each in all_of if each.first_refusal)}")


def _shown(size: Size) -> str:
    return amounts(
        {"VCPU": size.vcpus, "MEMORY_MB": size.memory_mb}
        | ({"DISK_GB": size.disk_gb} if size.disk_gb else {})
        | dict(size.resources)
    )
