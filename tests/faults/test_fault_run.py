import shutil
import subprocess
import sys

import pytest

from tests.builders import ROOT
from tests.conftest import started
from tests.harness.servers import find_program
from tools.fault_run.checker import Promise, check
from tools.fault_run.history import Call, Fault, read_history
from tools.fault_run.run import run

KINDS_OF_FAULT = 14


@pytest.fixture(autouse=True)
def _servers_are_installed():
    for program in ("redis-server", "rabbitmq-server"):
        started(find_program, program)


@pytest.mark.slow
def test_the_promises_hold_through_every_kind_of_fault(tmp_path):
    path = run(tmp_path, requests=600, faults=KINDS_OF_FAULT, seed=1)
    records = read_history(path)
    verdict = check(records)
    assert verdict.violations == {promise: [] for promise in Promise}

    assert len({each.kind for each in records if isinstance(each, Fault)}) == KINDS_OF_FAULT
    assert {each.method for each in records if isinstance(each, Call)} == {"select", "claim", "release"}
    assert verdict.counts["claims judged"] > 100
    assert verdict.counts["refusals judged"] > 20
    assert verdict.counts["claims that expired"] > 0

    command = [sys.executable, "-m", "tools.fault_run", "--check", path]
    printed = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert printed.count("Kept: ") == len(Promise)


def test_the_checker_fails_when_the_claim_checks_neither_room_nor_groups(tmp_path):
    package = shutil.copytree(ROOT / "scheduler_daemon", tmp_path / "unchecked" / "scheduler_daemon")
    script = package / "store" / "lua" / "claim.lua"
    source = script.read_text()
    for refusal in ("return {'lacks ' .. pool, node}", "return {'group policy', node}"):
        assert source.count(refusal) == 1
        source = source.replace(refusal, "")
    script.write_text(source)

    path = run(tmp_path, requests=1000, faults=0, seed=1, daemon_env={"PYTHONPATH": str(package.parent)})
    verdict = check(read_history(path))
    assert verdict.broken == {Promise.NO_OVERBOOKING}
    found = verdict.violations[Promise.NO_OVERBOOKING]
    assert any("past its capacity" in text for text in found)
    assert any("broke the group policy" in text for text in found)
