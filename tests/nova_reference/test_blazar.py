"""Blazar's filter, as its makers ship it, in `schedctl explain` and in a real daemon."""

import json
import signal
import uuid

import pytest

from scheduler_daemon import api
from tests.builders import ROOT
from tests.harness.processes import wait_for

pytest.importorskip("blazarnova", reason="blazar-nova is not installed; run tox -e nova")

PATH = "blazarnova.scheduler.filters.blazar_filter.BlazarFilter"
SECTION = "blazar:physical:host"
LEASE = {"availability_zone": "blazar_1", "blazar:owner": "owner", "guest": "blazar:tenant"}
FLEET = {
    "aggregates": [
        {"name": "freepool", "hosts": ["free"]},
        {"name": "spares", "hosts": ["spare"]},
        {"name": "lease-1", "metadata": LEASE, "hosts": ["leased"]},
    ],
    "hosts": [
        {"host": host, "inventory": {"VCPU": 16, "MEMORY_MB": 65536, "DISK_GB": 400}}
        for host in ("plain", "free", "spare", "leased")
    ],
}
SIZE = {"vcpus": 1, "memory_mb": 512, "root_gb": 1}
OWN_OPTIONS = {
    "aggregate_freepool_name": "spares",
    "preemptible_aggregate": "spares",
    "allow_preemptibles": True,
}

# The project, the reservation and the extra specs; the hosts that pass by default, and with OWN_OPTIONS.
CASES = {
    "no reservation": (("owner", None, {}), {"plain", "spare"}, {"plain", "free"}),
    "the lease's owner": (("owner", "lease-1", {}), {"leased"}, {"leased"}),
    "the lease's guest": (("guest", "lease-1", {}), {"leased"}, {"leased"}),
    "a stranger to the lease": (("stranger", "lease-1", {}), set(), set()),
    "an unknown lease": (("owner", "lease-2", {}), set(), set()),
    "preemptible": (("owner", None, {"blazar:preemptible": "true"}), {"plain", "spare"}, {"spare"}),
}
BY_DEFAULT = {name: hosts for name, (_, hosts, _) in CASES.items()}
WITH_OWN_OPTIONS = {name: hosts for name, (_, _, hosts) in CASES.items()}
LATE_IMPORT = """
from blazarnova.scheduler.filters.blazar_filter import BlazarFilter

class Late(BlazarFilter):
    def host_passes(self, host_state, spec_obj):
        import nova.conf
        return host_state.host == nova.conf.CONF.compute_driver
"""


@pytest.fixture(autouse=True)
def enabled(deployment):
    """As Blazar's manual has it."""
    deployment.configure(
        filter_scheduler={
            "available_filters": f"nova.scheduler.filters.all_filters\navailable_filters = {PATH}",
            "enabled_filters": "ComputeFilter,BlazarFilter",
        },
        scheduler={"max_attempts": len(FLEET["hosts"])},
    )


def explain(deployment):
    requests = [
        {
            "flavor": {**SIZE, "extra_specs": extra_specs},
            "project_id": project,
            "hints": {"reservation": [lease]} if lease else {},
        }
        for (project, lease, extra_specs), *_ in CASES.values()
    ]
    fleet_file, request_file = deployment.folder / "fleet.json", deployment.folder / "requests.jsonl"
    fleet_file.write_text(json.dumps(FLEET))
    request_file.write_text("".join(json.dumps(request) + "\n" for request in requests))
    return deployment.run(
        "schedctl", "explain", "--fleet", fleet_file, "--request", request_file, "-f", "json"
    )


def offered(client, project, lease, extra_specs):
    spec = api.RequestSpec(
        flavor=api.Flavor(**SIZE, extra_specs=extra_specs),
        project_id=project,
        scheduler_hints={"reservation": [lease]} if lease else {},
    )
    try:
        (selections,) = client.select_destinations(spec, [str(uuid.uuid4())])
    except api.NoValidHost as error:
        return set() if "4 fail BlazarFilter" in str(error) else error
    return {selection.host for selection in selections}


def choices(client):
    return {name: offered(client, *request) for name, (request, *_) in CASES.items()}


@pytest.mark.parametrize(("options", "wanted"), [({}, BY_DEFAULT), (OWN_OPTIONS, WITH_OWN_OPTIONS)])
def test_explain_shows_its_choices(deployment, options, wanted):
    deployment.configure(**{SECTION: options})
    result = explain(deployment)
    assert result.stdout, result.stderr
    verdicts = dict(
        zip(CASES, (json.loads(line)["hosts"] for line in result.stdout.splitlines()), strict=True)
    )
    passed = {name: {each["host"] for each in hosts if "weight" in each} for name, hosts in verdicts.items()}
    assert passed == wanted
    assert {each.get("rejected_by") for hosts in verdicts.values() for each in hosts} == {
        None,
        "BlazarFilter",
    }


def test_a_bad_value_of_its_option_is_named(deployment):
    deployment.configure(**{SECTION: {"allow_preemptibles": "perhaps"}})
    result = explain(deployment)
    assert result.returncode == 2
    assert f"[{SECTION}] allow_preemptibles" in result.stderr


def test_a_subclass_may_import_novas_options_in_mid_request(deployment, client):
    (deployment.folder / "late.py").write_text(LATE_IMPORT)
    deployment.configure(
        DEFAULT={"compute_driver": "free"}, filter_scheduler={"enabled_filters": "late.Late"}
    )
    deployment.load(FLEET)
    deployment.start_daemon(env={"PYTHONPATH": f"{ROOT}:{deployment.folder}"})
    assert offered(client, "owner", None, {}) == {"free"}


def test_the_daemon_follows_it_and_rereads_its_options(deployment, client):
    deployment.load(FLEET)
    daemon = deployment.start_daemon()
    assert choices(client) == BY_DEFAULT
    deployment.configure(**{SECTION: OWN_OPTIONS})
    daemon.signal(signal.SIGHUP)
    wait_for(lambda: choices(client) == WITH_OWN_OPTIONS, "the new options to apply")
    assert "Traceback" not in daemon.log
