import argparse
import re
import time

from scheduler_daemon.cli import output
from scheduler_daemon.cli.output import say
from scheduler_daemon.cli.subcommands import Subcommands
from scheduler_daemon.cli.tables import print_fields
from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.boot_record import BootRecord
from scheduler_daemon.model.errors import InvalidInput, SchedulerError
from scheduler_daemon.model.history import RecordedDecision
from scheduler_daemon.store.boot_records import read_boot_record
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.history import read_decisions, recorded_instances
from scheduler_daemon.store.mirror import decode_state
from scheduler_daemon.store.queries import reporting_nodes, seconds_left

_UUID_LENGTH = 36
_HEADLINES = {
    "placed": "Placed on {}",
    "selected": "Selected {}, claiming nothing",
    "claimed": "Claimed on {}, as the conductor asked",
    "claim_refused": "Refused a claim on the node that the conductor named",
}


def add_to(subcommands: Subcommands) -> None:
    summary = "show where and when an instance was placed, and its recorded decisions, newest first"
    parser = subcommands.add("why", _why, summary, "why 09ab98ea")
    parser.add_argument("instance", metavar="INSTANCE", help="its UUID, or the start of that")


def _why(arguments: argparse.Namespace, config: Config) -> int:
    store = Store(config.settings)
    uuid = _whole_uuid(store, arguments.instance.lower())
    decisions, reported = read_decisions(store, uuid), reporting_nodes(store, uuid)
    lease, placed = seconds_left(store).get(uuid, 0), (read_boot_record(store, uuid) or BootRecord()).placed
    if not (decisions or reported or lease > 0):
        size = config.settings.store.history_size
        raise SchedulerError(
            f"No decision is recorded for {uuid}, and no node reports it; [store] history_size keeps {size}"
            " instances, and a malformed request is only logged"
        )
    hosts = [decode_state(each).host for each in store.get_many("states", reported).values()]
    if arguments.format == "json":
        output.print_json(
            {
                "instance": uuid,
                "reported_by": reported,
                "hosts": hosts,
                "placed": placed,
                "pending": lease > 0,
                "decisions": decisions,
            }
        )
        return 0
    claimed = f", and its claim ends in {output.duration(lease)}" * (lease > 0)
    of_hosts = f" of the host {', '.join(hosts)}" * (hosts != reported)
    say(f"{uuid} is reported by {', '.join(reported) or 'no node'}{of_hosts}{claimed}.")
    if placed and (reported or lease > 0):
        say(f"It was placed on {placed.node} at {_when(placed.time)}, under policy {placed.policy}.")
    elif not decisions:
        say("It was not placed by this scheduler, or not since this store began to keep that.")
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


def _when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(seconds))


def _print(decision: RecordedDecision) -> None:
    when = _when(decision.time)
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
    print_fields(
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
