"""Decisions that Nova 34 and Placement were recorded making."""

import gzip
import json
from functools import cache
from pathlib import Path

import pytest

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.conf.config import Config
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.fleet.offline import OfflineFleet
from scheduler_daemon.formats.fleet_file import read_fleet_file
from scheduler_daemon.formats.wire_requests import parse_select_call
from tests.rules.deciding import weights_of

SCENARIOS = sorted((Path(__file__).parents[1] / "data" / "parity").iterdir())
CASES = {
    f"{scenario.name}/{case['name']}": (scenario, case)
    for scenario in SCENARIOS
    for case in map(json.loads, gzip.decompress((scenario / "cases.jsonl.gz").read_bytes()).splitlines())
}


@cache
def policy_and_fleet(scenario):
    """Shared by a scenario's cases, so a decision that leaves a trace in either fails a later one."""
    policy = Policy(Config([scenario / "nova.conf"]).settings)
    return policy, OfflineFleet(read_fleet_file(scenario / "fleet.json"))


def test_every_recording_is_found():
    assert len(CASES) == 480


@pytest.mark.parametrize("name", CASES)
def test_the_decision_is_novas(name):
    scenario, case = CASES[name]
    expected = case["expected"]

    decision = explain(*policy_and_fleet(scenario), parse_select_call(case["args"]))

    assert weights_of(decision) == pytest.approx(expected["weights"], rel=0, abs=1e-6)
    selections = [[each.node for each in choices] for choices in decision.selections]
    assert selections == (expected["selections"] or [])
    if "resources" in expected:
        assert decision.resources == expected["resources"]
