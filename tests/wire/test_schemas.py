import json

import pytest
import yaml

from scheduler_daemon import api
from scheduler_daemon.formats.fleet_file import dump_text
from tests.builders import DATA, ROOT, instance, node, spec
from tests.harness.processes import run_command
from tests.wire.plain import checked, validator
from tools.schemas.catalog import schemas


def examples(pattern):
    return sorted(path for folder in ("docs", "etc") for path in (ROOT / folder / "examples").glob(pattern))


EXAMPLES = [
    *(("fleet-file", each) for each in examples("*fleet.yaml")),
    *(("request-file", each) for each in examples("requests/*.yaml")),
    ("policy-file", ROOT / "docs" / "examples" / "policy.json"),
]


def test_the_schemas_follow_the_types():
    stored = {path.stem: json.loads(path.read_text()) for path in (ROOT / "docs" / "schemas").glob("*.json")}
    assert stored == json.loads(json.dumps(schemas())), "run `tools/check -e generated`"
    assert all(map(validator, stored))


@pytest.mark.parametrize(("schema", "path"), EXAMPLES, ids=str)
def test_the_example_files_match(schema, path):
    for document in yaml.safe_load_all(path.read_text()):
        checked(schema, document)


def test_a_dump_and_a_plan_match(ledger, tmp_path):
    ledger.load(node("a", instance("x")), node("b"))
    ledger.set_quota("red", VCPU=9)
    ledger.reserve("job", "red", spec(), 1, until=2**32)
    ledger.place(spec(project_id="red", scheduler_hints={"note": ["1"]}), "y")
    data = checked("fleet-file", json.loads(dump_text(ledger.dump(), as_json=True)))
    (path := tmp_path / "fleet.json").write_text(json.dumps({"$schema": "fleet-file.json", **data}))
    assert checked(
        "plan-file",
        json.loads(run_command("schedctl", "plan", "drain", "a", "--fleet", path, "-f", "json").stdout),
    )["moves"]
    checked("instance-file", {key: data["hosts"][0]["instances"][0][key] for key in ("uuid", "resources")})


@pytest.mark.parametrize(
    "host",
    [
        {"inventory": {"VCPU": -1}},
        {"inventory": {"vcpu": 1}},
        {"inventroy": {}},
        {"uuid": "x"},
        {"instances": [{"resources": {}}]},
    ],
    ids=str,
)
def test_the_schema_and_the_reader_refuse_the_same_mistakes(tmp_path, host):
    data = {"hosts": [{"host": "a", "inventory": {"VCPU": 1}, **host}]}
    (path := tmp_path / "fleet.json").write_text(json.dumps(data))
    with pytest.raises(api.InvalidInput):
        api.read_fleet_file(path)
    assert not validator("fleet-file").is_valid(data)


def test_novas_recorded_messages_match():
    def messages_in(data):
        if isinstance(data, dict) and {"method", "args"} <= data.keys():
            yield data
        elif isinstance(data, dict | list):
            for each in data.values() if isinstance(data, dict) else data:
                yield from messages_in(each)

    recorded = [
        each for path in (DATA / "wire").glob("*.json") for each in messages_in(json.loads(path.read_text()))
    ]
    known = [each for each in recorded if f"request.{each['method']}" in schemas()]
    assert {each["method"] for each in known} == {
        "select_destinations",
        "update_aggregates",
        "delete_aggregate",
    }
    for each in known:
        checked(f"request.{each['method']}", checked("request", each)["args"])
