"""Run Nova's functional tests with our scheduler in place of Nova's, and print how many pass."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.nova_suite.waivers import reason_for

ROOT = Path(__file__).parents[2]
# Some of Nova's tests try outside addresses, so each process gets a network with nothing but loopback.
ISOLATED = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
_TESTS_IN_A_PROCESS = 40  # Nova's fixtures leak, and a process slows as it goes


def arguments():
    parser = argparse.ArgumentParser("nova-suite", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="MODULE",
        help="modules, classes or tests under nova.tests.functional; default: all that schedule",
    )
    parser.add_argument("--stock", action="store_true", help="keep Nova's scheduler, to compare")
    parser.add_argument("--logs", type=Path, help="a folder for the log of each test that fails")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes to run at once")
    return parser.parse_args()


def runner(*options, errors=None):
    # oslo.config takes options from OS_* variables, which might name a real cloud.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OS_")}
    env["PATH"] += os.pathsep + "/usr/sbin"
    env["TMPDIR"] = "/dev/shm"  # each test writes its databases anew
    command = [*ISOLATED, sys.executable, "-W", "ignore", "-m", "tools.nova_suite.runner", *map(str, options)]
    return subprocess.Popen(command, cwd=ROOT, env=env, stdout=subprocess.PIPE, stderr=errors, text=True)


def list_tests(names):
    with runner("--list", *names) as process:
        tests = process.stdout.read().splitlines()
    if process.returncode:
        sys.exit("The tests could not be listed. They need `unshare --net`, and the command `ip`.")
    return list(dict.fromkeys(tests))


def provide_novas_files():
    """Nova's tests look for api-paste.ini beside the package, as in a checkout."""
    installed, wanted = Path(sys.prefix, "etc/nova"), Path(sysconfig.get_path("purelib"), "etc/nova")
    shutil.copytree(installed, wanted, dirs_exist_ok=True)


class Results:
    def __init__(self, options):
        self.counts, self.remarks, self.failures = Counter(), Counter(), {}
        self._options, self._lock, self._remark = options, threading.Lock(), ""

    def run(self, tests):
        given, unanswered = self._options, dict.fromkeys(tests)
        logs = ["--logs", given.logs.resolve()] if given.logs else []
        with tempfile.TemporaryFile("w+", errors="replace") as noise:
            with runner(*logs, *["--stock"] * given.stock, *tests, errors=noise) as process:
                for line in process.stdout:
                    outcome, test, detail = line.rstrip("\n").split("\t")
                    del unanswered[test]
                    self._note(outcome, test, detail)
            if unanswered:
                noise.seek(0)
                print(noise.read()[-3000:], file=sys.stderr)
        if unanswered:
            fatal, *others = unanswered
            self._note("FAIL", fatal, f"its process ended with {process.returncode}")
            if others:
                self.run(others)

    def run_failures_again(self):
        """Nova's tests wait five seconds for an operation, which a busy machine can exceed."""
        again, self.failures, self.counts["FAIL"], self._remark = (
            self.failures,
            {},
            0,
            "; did so on a second try",
        )
        if again:
            self.run(list(again))

    def _note(self, outcome, test, detail):
        if outcome == "FAIL" and not self._options.stock and (reason := reason_for(test, detail)):
            outcome, detail = "waived", reason
        detail += self._remark * (outcome == "pass")
        with self._lock:
            self.counts[outcome] += 1
            self.remarks.update(detail.split("; ")[1:] if outcome == "pass" else ())
            self.failures |= {test: detail} if outcome == "FAIL" else {}
            print(outcome, test, detail, sep="\t", flush=True)


def main():
    options = arguments()
    provide_novas_files()
    listed = Path(__file__).with_name("modules.txt").read_text().splitlines()
    tests = list_tests(options.names or [line for line in listed if line[:1].isalpha()])
    size = min(_TESTS_IN_A_PROCESS, -(-len(tests) // options.jobs))
    results = Results(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(results.run, (tests[first : first + size] for first in range(0, len(tests), size))))
    results.run_failures_again()
    counts = results.counts
    for test, detail in results.failures.items():
        print(f"Failed: {test}: {detail}")
    print(f"Counted apart: {counts['waived']} waived, and {counts['skip']} that Nova skips.")
    for remark, count in sorted(results.remarks.items()):
        print(f"Of those that pass, {count} {remark}.")
    print(f"{counts['pass']} of {counts['pass'] + counts['FAIL']} pass")
    return bool(counts["FAIL"])


if __name__ == "__main__":
    sys.exit(main())
