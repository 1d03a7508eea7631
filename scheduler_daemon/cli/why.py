import argparse
import re
import time

from scheduler_daemon.cli import output
from scheduler_daemon.cli.output import say
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput, SchedulerError
from scheduler_daemon.model.history import RecordedDecision
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.history import read_decisions, recorded_instances
from scheduler_daemon.store.queries import reporting_nodes, seconds_left

_UUID_LENGTH = 36
_HEADLINES = {
    "placed": "Placed on {}",
    "selected": "Selected {}, claiming nothing",
    "claimed": "Claimed on {}, as the conductor asked",
    "claim_refused": "Refused a claim on the node that the conductor named",
}


def add_to(subcommands: Subcommands) -> None:
    summary = "show the recorded decisions for a recent instance, newest first"
    parser = subcommands.add("why", _why, summary, "why 09ab98ea")
    parser.add_argument("instance", metavar="INSTANCE", help="its UUID, or the start of that")


def _why(arguments: argparse.Namespace, config: Config) -> int:
    store = Store(config.settings)
    uuid = _whole_uuid(store, arguments.instance.lower())
    if not (decisions := read_decisions(store, uuid)):
        size = config.settings.store.history_size
        raise SchedulerError(
            f"No decision is recorded for {uuid}; [store] history_size keeps {size} instances,"
            " and a malformed request is only logged"
        )
    reported, lease = reporting_nodes(store, uuid), seconds_left(store).get(uuid, 0)
    if arguments.format == "json":
        output.print_json(
            {"instance": uuid, "reported_by": reported, "pending": lease > 0, "decisions": decisions}
        )
        return 0
    claimed = f", and its claim ends in {output.duration(lease)}" * (lease > 0)
    say(f"{uuid} is reported by {', '.join(reported) or 'no node'}{claimed}.")
    for decision in decisions:
        say()
        _print(decision)
    return 0


def _whole_uuid(store: Store, start: str) -> str:
    if not re.fullmatch(r"[0-9a-f-]{4,36}", start):
        raise InvalidInput(f"Expected an instance's UUID, or at least its first 4 characters; got {start!r}")
    found = recorded_instances(store, start) if len(start) < _UUID_LENGTH else []
    if len(found) > 1:
        raise InvalidInput(f"{len(found)} instances start with {start}, such as {found[0]} and {found[1]}")
    return found[0] if found else start


def _print(decision: RecordedDecision) -> None:
    when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(decision.time))
    headline = _HEADLINES.get(decision.result, "Refused").format(decision.node)
    say(f"{when}, {output.duration(time.time() - decision.time)} ago: {headline}.")
    asked = [
        decision.flavor,
        output.amounts(decision.resources),
        decision.availability_zone and f"in {decision.availability_zone}",
    ]
    batch = f"; one of {decision.instances}" * (decision.instances > 1)
    funnel, scores = (decision.grounds.funnel, decision.grounds.scores) if decision.grounds else ([], {})
    shares = " ".join(
        f"{name.removesuffix('Weigher')} {score:+.3f}" for name, score in scores.items() if score
    )
    took = f"{decision.duration_ms:.1f} ms, {output.counted(decision.attempts, 'attempt')}"
    output.print_fields(
        [
            ("  Reason", decision.reason),
            ("  Asked", ", ".join(filter(None, asked)) + batch),
            (
                "  Hosts left",
                ", ".join(f"{left} after {rule}" if rule else str(left) for rule, left in funnel),
            ),
            ("  Weight", shares and f"{sum(scores.values()):.3f}: {shares}"),
            ("  Alternates", ", ".join(decision.alternates)),
            ("  Request", decision.request_id),
            ("  Worker", f"{decision.worker}, policy {decision.policy}, {took}"),
        ]
    )
