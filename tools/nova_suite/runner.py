"""Run some of Nova's functional tests in this process, and print a line for each."""

import argparse
import faulthandler
import gc
import importlib
import logging
import os
import pkgutil
import sys
import tempfile
import time
import unittest
from pathlib import Path

from tests.harness.servers import RedisServer

PACKAGE = "nova.tests.functional."


def tests_in(suite):
    for each in suite:
        yield from tests_in(each) if isinstance(each, unittest.TestSuite) else [each]


def load(name):
    """Yield the tests that a name stands for. Scenarios make several of one method."""
    loader = unittest.TestLoader()
    try:
        folders = getattr(importlib.import_module(PACKAGE + name), "__path__", [])
    except ModuleNotFoundError:
        folders = []
    for module in pkgutil.iter_modules(folders):
        if module.ispkg or module.name.startswith("test"):
            yield from load(f"{name}.{module.name}")
    if not folders:
        suite = loader.loadTestsFromName(PACKAGE + name)
        if loader.errors:
            sys.exit(f"Cannot load {name}: {loader.errors[0].strip().splitlines()[-1]}")
        yield from tests_in(suite)


def name_of(test):
    return test.id().removeprefix(PACKAGE)


def find(name):
    module = next(
        prefix
        for prefix in (".".join(name.split(".")[:length]) for length in range(1, name.count(".") + 1))
        if prefix.rpartition(".")[2].startswith("test")
    )
    return next(test for test in load(module) if name_of(test) == name)


def run(name, redis_url, options):
    """Return a test's outcome, and one line that says more."""
    # Nova's own timeout does not cover its teardown, which can wait for ever on an idle thread pool.
    faulthandler.dump_traceback_later(300, exit=True, file=sys.__stderr__)
    import testtools

    from tools.nova_suite.deployment import Deployment

    test, result, started = find(name), testtools.TestResult(), time.monotonic()
    deployment = Deployment.current = Deployment(test, redis_url)
    test.run(result)
    if reports := [text for _, text in result.errors + result.failures]:
        if options.logs:
            options.logs.mkdir(parents=True, exist_ok=True)
            (options.logs / name.replace("/", "_")[:240]).write_text("\n".join(reports))
        return "FAIL", _error_in(next((each for each in reports if "Traceback" in each), reports[0]))
    if not result.wasSuccessful():
        return "FAIL", "it was expected to fail"
    if result.skip_reasons:
        return "skip", ""
    remarks = {
        "did not call the scheduler": not (deployment.calls or options.stock),
        "ran without asserting that a filter of Nova's was called": deployment.skipped_a_spy,
    }
    return "pass", "; ".join([f"{time.monotonic() - started:.1f} s", *filter(remarks.get, remarks)])


def _error_in(report):
    """The last traceback ends with the statement that failed, and then the error."""
    lines = report.rpartition("Traceback (most recent call last):")[2].splitlines()
    frames = [number for number, line in enumerate(lines) if "/tests/functional/" in line and "File " in line]
    statement = lines[frames[-1] + 1] if frames else ""
    error = next((line for line in lines if line[:1].isalpha()), "")
    return " ".join(f"{statement} -> {error}".split())[:300]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--list", action="store_true")
    parser.add_argument("--stock", action="store_true")
    parser.add_argument("--logs", type=Path)
    options = parser.parse_args()
    del sys.argv[1:]  # Nova would take them for its own
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some tests print
    # On native threads the tests keep their databases in files, which the sync can open.
    os.environ |= {"OS_NOVA_DISABLE_EVENTLET_PATCHING": "true", "OS_TEST_TIMEOUT": "180"}
    importlib.import_module(PACKAGE.rstrip("."))
    sys.excepthook = sys.__excepthook__  # Nova has sent it to a log
    if options.list:
        results.writelines(f"{name_of(test)}\n" for name in options.names for test in load(name))
        return
    if not options.stock:
        importlib.import_module("tools.nova_suite.patches").install()
    logging.getLogger().handlers[:] = [logging.NullHandler()]  # each test captures its own log
    logging.disable(logging.DEBUG)  # this and the next two only save time
    gc.set_threshold(50_000, 20, 20)
    sys.setswitchinterval(0.001)
    with tempfile.TemporaryDirectory() as folder:
        redis = RedisServer(Path(folder, "redis"))
        try:
            for name in options.names:
                outcome, detail = run(name, redis.url, options)
                print(outcome, name, detail, sep="\t", file=results)
        finally:
            redis.stop()
    os._exit(0)  # Nova's services leave threads behind


if __name__ == "__main__":
    main()
