"""Run three daemons under load and random faults, and hold the history to the four promises."""

import argparse
import logging
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tools.fault_run import sharing
from tools.fault_run.checker import check
from tools.fault_run.history import read_history
from tools.fault_run.run import run
from tools.fault_run.summary import summary


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.fault_run", description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000, help="at least so many (default: 10000)")
    parser.add_argument("--faults", type=int, default=50, help="how many to inject (default: 50)")
    parser.add_argument("--seed", type=int, default=1, help="of the faults and the requests (default: 1)")
    parser.add_argument("--keep", action="store_true", help="keep the history and the logs of a good run too")
    parser.add_argument("--check", type=Path, metavar="HISTORY", help="only check an earlier run's history")
    parser.add_argument(
        "--daemons-from", type=Path, metavar="CHECKOUT", help="run the daemons of another release"
    )
    parser.add_argument(
        "--sharing", action="store_true", help="with quotas, a reservation, preemption and `within`"
    )
    options = parser.parse_args()
    if options.requests < 1 or options.faults < 0:
        parser.error("--requests must be 1 or more, and --faults 0 or more")
    if options.check:
        try:
            return _judge(options.check)
        except (OSError, ValueError) as error:
            parser.error(f"cannot check {options.check}: {error}")

    say = partial(print, file=sys.stderr, flush=True)
    folder, started = Path(tempfile.mkdtemp(prefix="fault-run-")), time.monotonic()
    logging.basicConfig(filename=folder / "callers.log")
    say(f"The history and the logs are in {folder}")
    env = options.daemons_from and {"PYTHONPATH": str(options.daemons_from.resolve())}
    judge, work = (_judge_sharing, sharing.run) if options.sharing else (_judge, run)
    status = judge(work(folder, options.requests, options.faults, options.seed, daemon_env=env, say=say))
    print(f"\nSeed {options.seed}, {time.monotonic() - started:.0f} seconds")
    if not (status or options.keep):
        shutil.rmtree(folder)
    return status


def _judge_sharing(checker):
    print(", ".join(f"{count} {name}" for name, count in checker.counts.most_common()))
    for promise, found in checker.violations.items():
        print(f"BROKEN {len(found)} times, first at {found[0]}: {promise}" if found else f"Kept: {promise}")
    return int(any(checker.violations.values()))


def _judge(path):
    records = read_history(path)
    verdict = check(records)
    print(summary(records, verdict))
    return 1 if verdict.broken else 0


if __name__ == "__main__":
    sys.exit(main())
