"""Nova's own scheduler client against the daemon, on real RabbitMQ and Redis."""

import json
import uuid

import oslo_messaging
import pytest
from nova import context, exception, objects, rpc
from nova.scheduler.rpcapi import SchedulerAPI

from scheduler_daemon.formats.wire_requests import spec_object
from scheduler_daemon.model.request import NetworkMetadata, NetworkRequest
from tests.builders import spec
from tests.harness.processes import wait_for
from tests.nova_reference.nova_side import configured, request_spec

CELL = "11111111-1111-4111-8111-111111111111"
FLEET = {
    "aggregates": [{"name": "az1", "metadata": {"availability_zone": "az1"}, "hosts": ["h1"]}],
    "hosts": [
        {
            "host": f"h{n}",
            "node": f"h{n}.example.org",
            "uuid": str(uuid.UUID(int=n)),
            "cell": CELL,
            "inventory": {"VCPU": 16, "MEMORY_MB": 65536 // n, "DISK_GB": 400},
        }
        for n in (1, 2, 3, 4)
    ],
}


@pytest.fixture
def daemon(deployment):
    deployment.load(FLEET)
    return deployment.start_daemon()


@pytest.fixture
def client(daemon, rabbit_server):
    """Makes Nova's client, with a cap on the version if one is given."""

    def make(cap=None):
        with configured(upgrade_levels={"scheduler": cap}):
            return SchedulerAPI()

    with configured(DEFAULT={"long_rpc_timeout": 60}) as conf:
        oslo_messaging.TransportURL.parse(conf, rabbit_server.url)  # registers transport_url
        with configured(DEFAULT={"transport_url": rabbit_server.url}):
            rpc.set_defaults(control_exchange="nova")
            rpc.init(conf)
            yield make
            rpc.cleanup()


@pytest.fixture
def caller():
    return context.RequestContext("user", "alpha", auth_token="a-secret-token")


def claims(deployment):
    return {each["uuid"]: host["host"] for host in deployment.dump()["hosts"] for each in host["instances"]}


def test_it_gets_selection_objects_with_alternates(client, caller, deployment):
    spec = request_spec()

    [choices] = client().select_destinations(caller, spec, [spec.instance_uuid], True, True)

    assert [type(each) for each in choices] == [objects.Selection] * 3
    assert [each.service_host for each in choices] == ["h1", "h2", "h3"]
    assert [each.availability_zone for each in choices] == ["az1", "nova", "nova"]
    for number, each in enumerate(choices, 1):
        node = str(uuid.UUID(int=number))
        assert (each.compute_node_uuid, each.cell_uuid) == (node, CELL)
        assert each.to_dict() == {"host": f"h{number}", "nodename": f"h{number}.example.org", "limits": {}}
        assert json.loads(each.allocation_request)["allocations"] == {
            node: {"resources": {"VCPU": 1, "MEMORY_MB": 1024, "DISK_GB": 10}}
        }
    assert claims(deployment) == {spec.instance_uuid: "h1"}


def test_an_anti_affine_batch_gets_a_host_each(client, caller, deployment):
    uuids = [str(uuid.uuid4()) for _ in range(3)]
    group = objects.InstanceGroup(uuid=str(uuid.uuid4()), policy="anti-affinity", members=uuids, hosts=[])
    spec = request_spec(instance_uuid=uuids[0], num_instances=3, instance_group=group)

    reply = client().select_destinations(caller, spec, uuids, return_objects=True)

    assert [[each.service_host for each in choices] for choices in reply] == [["h1"], ["h2"], ["h3"]]
    assert claims(deployment) == dict(zip(uuids, ["h1", "h2", "h3"], strict=True))


def test_older_versions_get_dicts(client, caller, deployment):
    claiming = {}
    for cap in ("4.0", "4.3", "4.4", "4.5"):
        spec = request_spec(ignore_hosts=["h1"])

        reply = client(cap).select_destinations(caller, spec, [spec.instance_uuid])

        assert reply == [{"host": "h2", "nodename": "h2.example.org", "limits": {}}], cap
        claiming[cap] = spec.instance_uuid in claims(deployment)
        if claiming[cap]:
            release = client().client.prepare(namespace="scheduler_daemon", version="1.0")
            release.call(caller, "release", instance_uuids=[spec.instance_uuid])
    assert claiming == {"4.0": False, "4.3": False, "4.4": True, "4.5": True}


def test_it_catches_its_own_no_valid_host_with_our_explanation(client, caller, deployment):
    spec = request_spec(flavor={"memory_mb": 100_000}, availability_zone="az1")

    with pytest.raises(exception.NoValidHost) as caught:
        client().select_destinations(caller, spec, [spec.instance_uuid], True, True)

    assert caught.value.format_message() == (
        "No valid host was found. 0 of 4 hosts fit: 3 outside zone az1, 1 lack MEMORY_MB (asked 100000)."
    )
    assert claims(deployment) == {}


def test_its_five_casts_are_served(client, caller, deployment, daemon):
    def zones():
        return {each["name"]: each["hosts"] for each in deployment.dump()["aggregates"]}

    api, instance = client(), objects.Instance(uuid=str(uuid.uuid4()), host="h1")
    zone = objects.Aggregate(
        id=7, uuid=str(uuid.uuid4()), name="az2", hosts=["h3"], metadata={"availability_zone": "az2"}
    )

    api.update_instance_info(caller, "h1", objects.InstanceList(objects=[instance]))
    api.sync_instance_info(caller, "h1", [instance.uuid])
    api.delete_instance_info(caller, "h1", instance.uuid)
    api.update_aggregates(caller, [zone])

    wait_for(lambda: zones() == {"az1": ["h1"], "az2": ["h3"]}, "the new aggregate")
    spec = request_spec(availability_zone="az2")
    [[selection]] = api.select_destinations(caller, spec, [spec.instance_uuid], True, True)
    assert selection.service_host == "h3"

    api.delete_aggregate(caller, zone)

    wait_for(lambda: zones() == {"az1": ["h1"]}, "the aggregate to go")
    assert "ERROR" not in daemon.log  # a cast that fails has no caller to tell
    assert caller.auth_token not in daemon.log


@pytest.mark.parametrize("networks", [None, NetworkMetadata(physnets=["storage"], tunneled=True)])
def test_nova_reads_the_spec_that_our_client_sends(networks):
    sent = spec_object(spec(3, network_metadata=networks))
    read = objects.RequestSpec.obj_from_primitive(sent)
    physnets = read.network_metadata.physnets if "network_metadata" in read else None
    assert (read.flavor.vcpus, physnets) == (3, networks and {"storage"})


def test_nova_reads_the_requested_networks_that_our_client_sends():
    sent = spec_object(spec(requested_networks=[NetworkRequest(network_id=CELL)]))
    read = objects.RequestSpec.obj_from_primitive(sent)
    assert [each.network_id for each in read.requested_networks] == [CELL]
