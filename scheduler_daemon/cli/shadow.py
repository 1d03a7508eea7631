import argparse
import time
from collections import Counter
from typing import Any, get_args

import numpy as np

from scheduler_daemon.cli import output
from scheduler_daemon.cli.output import counted, say
from scheduler_daemon.cli.subcommands import Subcommands, count_argument
from scheduler_daemon.cli.tables import print_fields, print_table
from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import SchedulerError
from scheduler_daemon.model.shadow import Answer, Comparison, Result
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.shadow import read_comparisons

# In the order in which differences matter.
_WORDS: dict[Result, str] = {
    "only_serving": "Only the serving scheduler found a host",
    "only_shadow": "Only the shadow found a host",
    "rejected": "The shadow rejects the host that was chosen",
    "lower": "The shadow prefers another host",
    "not_compared": "Not compared",
    "best": "The chosen host is among the shadow's best",
    "neither": "Neither found a host",
}
_AGREED = ("best", "neither")


def add_to(subcommands: Subcommands) -> None:
    summary = "compare the decisions of `scheduler-daemon --shadow` with the serving scheduler's"
    parser = subcommands.add("shadow", _shadow, summary, "shadow --top 20")
    parser.add_argument("--policy", metavar="VERSION", help="default: that of the latest comparison")
    parser.add_argument(
        "--top", type=count_argument, default=10, metavar="N", help="differences to show (10)"
    )


def _shadow(arguments: argparse.Namespace, config: Config) -> int:
    if not (everything := read_comparisons(Store(config.settings))):
        raise SchedulerError("Nothing has been compared; run `scheduler-daemon --shadow` while requests come")
    policies = list(dict.fromkeys(each.policy for each in reversed(everything)))
    if (policy := arguments.policy or policies[0]) not in policies:
        raise SchedulerError(f"Nothing has been compared with that policy, only with {', '.join(policies)}")
    report = _report([each for each in everything if each.policy == policy])
    report["other_policies"] = [each for each in policies if each != policy]
    if arguments.format == "json":
        output.print_json(report)
    else:
        _print(report, arguments.top)
    return 0


def _report(comparisons: list[Comparison]) -> dict[str, Any]:
    counts = Counter(each.result for each in comparisons)
    both = counts["best"] + counts["lower"] + counts["rejected"]
    differences = [each for each in reversed(comparisons) if each.result not in _AGREED]
    return {
        "policy": comparisons[0].policy,
        "since": comparisons[0].time,
        "until": comparisons[-1].time,
        "requests": len(comparisons),
        "results": {name: counts[name] for name in get_args(Result)},
        "among_best": round(counts["best"] / both, 4) if both else None,
        "milliseconds": {
            "serving": _times([each.serving for each in comparisons]),
            "shadow": _times([each.shadow for each in comparisons]),
        },
        "differences": sorted(differences, key=lambda each: list(_WORDS).index(each.result)),
    }


def _times(answers: list[Answer]) -> dict[str, float] | None:
    if not (known := [each.milliseconds for each in answers if each.milliseconds is not None]):
        return None
    return dict(zip(("median", "p99"), np.percentile(known, [50, 99]).round(1).tolist(), strict=True))


def _print(report: dict[str, Any], top: int) -> None:
    since, until = (time.strftime("%Y-%m-%d %H:%M", time.gmtime(report[each])) for each in ("since", "until"))
    requests = counted(report["requests"], "request")
    say(f"{requests} from {since} to {until} UTC, with policy {report['policy']}.")
    if (share := report["among_best"]) is not None:
        say(f"Where both found a host, the chosen one was among the shadow's best in {share:.1%}.")
    say()
    results = report["results"]
    print_table(["Result", ">Requests"], [(_WORDS[name], count) for name, count in results.items() if count])
    say()
    times = [
        (side.title(), *(each or {"": "-", " ": "-"}).values())
        for side, each in report["milliseconds"].items()
    ]
    print_table(["Scheduler", ">Median ms", ">99% ms"], times)
    for each in report["differences"][:top]:
        say()
        say(f"{_WORDS[each.result]}: {each.instance or 'a request'}")
        print_fields(_details(each))
    if (more := len(report["differences"]) - top) > 0:
        say()
        say(f"{counted(more, 'more difference')} can be shown with --top, or -f json.")
    if others := report["other_policies"]:
        say()
        say(f"--policy shows the comparisons with {', '.join(others)}.")


def _details(each: Comparison) -> list[tuple[str, object]]:
    verdict = (
        f", rejected by {each.rejected_by}"
        if each.rejected_by
        else f", number {each.rank} for the shadow" * bool(each.rank)
    )
    return [
        ("  Serving", f"{each.serving.node}{verdict}" if each.serving.node else each.serving.reason),
        ("  Shadow", each.shadow.node or each.shadow.reason),
        ("  Flavor", each.flavor),
        ("  Request", each.request_id),
    ]
