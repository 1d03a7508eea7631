import json

import pytest

from scheduler_daemon.api import InvalidInput, read_request_file
from tests.builders import DATA, uid

FLAVOR = "flavor: {vcpus: 1, memory_mb: 512}\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="request.yaml"):
        (tmp_path / name).write_text(text)
        return read_request_file(tmp_path / name)

    return read


def test_the_short_form(read):
    (call,) = read(f"""
        flavor: {{name: big, vcpus: 4, memory_mb: 8192, extra_specs: {{ssd: true, hw:tpm_version: 2.0}}}}
        count: 3
        image: {{properties: {{architecture: x86_64, trait:CUSTOM_X: required}}}}
        group: {{uuid: {uid("g")}, policy: anti-affinity, rules: {{max_server_per_host: 2}}}}
        hints: {{different_host: [{uid("a")}], rack: 010}}
        project_id: 42
    """)
    spec = call.spec
    assert (len(set(call.instance_uuids)), spec.num_instances, spec.project_id) == (3, 3, "42")
    assert spec.flavor.extra_specs == {"ssd": "true", "hw:tpm_version": "2.0"}
    assert spec.image.properties == {"hw_architecture": "x86_64", "traits_required": ["CUSTOM_X"]}
    assert spec.scheduler_hints == {"different_host": [uid("a")], "rack": ["010"]}
    assert spec.instance_group.most_on_a_host == 2


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("az1", ("az1", [], [])),
        ("az1:h", ("az1", ["h"], [])),
        ("az1:h:n", ("az1", ["h"], ["n"])),
        ("az1::n", ("az1", [], ["n"])),
        (":h", (None, ["h"], [])),
    ],
)
def test_a_zone_can_force_a_host_or_a_node(read, text, parts):
    spec = read(f"{FLAVOR}availability_zone: '{text}'")[0].spec
    assert (spec.availability_zone, spec.force_hosts, spec.force_nodes) == parts


def test_json_lines_can_mix_both_forms_with_blank_lines(read):
    recorded = json.loads((DATA / "conductor-calls/boot.json").read_text())
    short = {"flavor": {"vcpus": 3, "memory_mb": 1}, "hints": {"n": 5}}
    first, second = read(f"{json.dumps(recorded)}\n\n{json.dumps(short)}\n", "many.jsonl")
    assert (first.instance_uuids, second.spec.scheduler_hints) == (recorded["instance_uuids"], {"n": ["5"]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("flavor: {vcpus: 1, memory: 2}", r"line 1: flavor.memory: unknown key; did you mean memory_mb\?"),
        (FLAVOR + "availabilty_zone: a", r"line 2: .* did you mean availability_zone\?"),
        (FLAVOR + "availability_zone: a:b:c:d", "line 2: availability_zone: expected ZONE"),
        (FLAVOR + "group: {policy: apart}", "group.policy: expected one of affinity, anti-affinity"),
        (
            FLAVOR + "group: {policy: affinity, rules: {max_per_host: 2}}",
            r"did you mean max_server_per_host\?",
        ),
        (FLAVOR + "count: 10001", "count: expected a whole number from 1 to 10000"),
        (FLAVOR + f"count: 2\ninstance_uuids: [{uid(1)}]", "count: is 2, but instance_uuids lists 1"),
        ('{"flavor": {"vcpus": 1, "memory_mb": 1}}\n\n{"flavor": {}}', "line 3: flavor.vcpus: is required"),
        ('{"spec_obj": {}, "instance_uuid": []}', r"did you mean instance_uuids\?"),
    ],
)
def test_a_fault_is_named_with_its_place(read, text, message):
    with pytest.raises(InvalidInput, match=message):
        read(text)
