"""The public types take the values that a Python program has at hand, or name the field."""

import uuid
from datetime import timedelta
from types import MappingProxyType

import numpy as np
import pytest
from oslo_context.context import RequestContext

from scheduler_daemon import api
from scheduler_daemon.formats.request_file import read_request_file
from tests.builders import claims_in, fleet, node, spec, uid
from tests.harness.deployment import Deployment


def real(name):
    return uuid.UUID(uid(name))


@pytest.fixture(scope="module")
def served(tmp_path_factory, redis_server):
    config = api.Config(Deployment(tmp_path_factory.mktemp("values"), redis_server.url).config_file)
    rack = api.Aggregate(name="rack", uuid=real("rack"), hosts="h1")
    nodes = [node(name, uuid=real(name), cell=real("cell"), vcpus=64, ram=1 << 20) for name in ("h1", "h2")]
    api.load_fleet(config, fleet(*nodes, aggregates=[rack]))
    with api.Service(config), api.SchedulerClient(config, timeout=timedelta(seconds=30)) as client:
        yield config, client


def hosts(selections):
    return sorted(each[0].host for each in selections)


def test_uuid_objects_wherever_a_uuid_goes(served):
    config, client = served
    request = spec(
        instance_uuid=real(1),
        project_id=real("project"),
        image=api.Image(id=real("image")),
        instance_group=api.ServerGroup(policy="soft-affinity", uuid=real("g"), members={real(9)}),
        scheduler_hints={"different_host": real(9), "same_host": ()},
        requested_destination=api.Destination(
            cell=api.Cell(uuid=real("cell")), forbidden_aggregates={real("rack")}
        ),
    )
    context = api.Context(project_id=real("project"))
    assert hosts(client.select_destinations(request, [real(1)], context=context)) == ["h2"]
    assert client.claim(spec(), real(2), real("h1"), context={"project_id": real("project")})
    client.release(real(1), context=RequestContext(overwrite=False))
    claims = claims_in(api.dump_fleet(config))
    assert (claims.get(uid(1)), claims[uid(2)]) == (None, "h1")


@pytest.mark.parametrize("most", [2, "2"])
def test_rules_as_a_dict(served, most):
    group = api.ServerGroup(policy="anti-affinity", uuid=uuid.uuid4(), rules={"max_server_per_host": most})
    chosen = served[1].select_destinations(spec(instance_group=group), (uuid.uuid4() for _ in range(4)))
    assert hosts(chosen) == ["h1", "h1", "h2", "h2"]


def test_dicts_for_the_parts_and_for_the_whole(served):
    parts = {
        "flavor": MappingProxyType({"vcpus": np.int64(1), "memory_mb": 512.0, "extra_specs": {"x:y": 1}}),
        "instance_group": {"policy": "anti-affinity", "name": "web", "rules": {"max_server_per_host": 2}},
        "requested_destination": {"aggregates": [real("rack")]},
        "ignore_hosts": {"h2"},
    }
    for request in (api.RequestSpec(**parts), parts):
        assert hosts(served[1].select_destinations(request, uuid.uuid4())) == ["h1"]


def test_a_report_with_uuid_objects_and_dicts(deployment, config):
    guests = [{"uuid": real(1), "resources": {"VCPU": 1}}, api.Instance(real(2), {"VCPU": 1}, real("g"))]
    with api.Reporter(config, stand_in=True) as reporter:
        reporter.report(api.Node(host="h1", uuid=real("h1"), inventory={"VCPU": 8}, instances=guests))
    (entry,) = api.dump_fleet(config).nodes
    assert {each.uuid: each.group for each in entry.report.instances} == {uid(1): None, uid(2): uid("g")}


@pytest.mark.parametrize(
    ("make", "field"),
    [
        (lambda: spec(instance_uuid=7), "instance_uuid"),
        (lambda: spec(ignore_hosts="h1"), "ignore_hosts"),
        (lambda: spec(project_id=object()), "project_id"),
        (lambda: spec(scheduler_hints=["a"]), "scheduler_hints"),
        (lambda: spec(instance_group="web"), "instance_group"),
        (lambda: spec(image="cirros"), "image"),
        (lambda: spec(vcpus=float("nan")), "flavor.vcpus"),
        (lambda: spec(image=api.Image(properties=["a"])), "properties"),
        (lambda: spec(instance_group=api.ServerGroup(policy="affinity", members=[3])), r"members\[0\]"),
        (
            lambda: api.ServerGroup(policy="anti-affinity", rules={"per_host": 2}),
            "rules: unknown key 'per_host'",
        ),
        (
            lambda: api.ServerGroup(policy="anti-affinity", rules={"max_server_per_host": 0}),
            "max_server_per_host",
        ),
        (lambda: api.Destination(aggregates=["rack"]), "aggregates: expected an aggregate's UUID"),
        (lambda: api.Destination(forbidden_aggregates="rack"), "forbidden_aggregates: .* got 'rack'"),
        (lambda: None, "spec_obj"),
    ],
)
def test_a_wrong_value_is_refused_by_its_field(served, make, field):
    with pytest.raises(api.InvalidRequest, match=field):
        served[1].select_destinations(make(), [uid(3)])


@pytest.mark.parametrize("key", ["aggregates", "forbidden_aggregates"])
def test_an_aggregates_name_is_refused_in_a_file(tmp_path, key):
    (tmp_path / "r.yaml").write_text(f"flavor: {{vcpus: 1, memory_mb: 1}}\ndestination: {{{key}: [rack]}}\n")
    with pytest.raises(api.InvalidInput, match=f"line 2: destination: {key}: expected an aggregate's UUID"):
        read_request_file(tmp_path / "r.yaml")


def test_forbidden_aggregates_joined_by_commas_are_each_forbidden(served):
    destination = api.Destination(forbidden_aggregates=[f"{uid('other')}, {uid('rack')}"])
    with pytest.raises(api.NoValidHost):
        served[1].select_destinations(spec(requested_destination=destination, ignore_hosts=["h2"]), None)
