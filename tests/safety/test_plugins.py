"""A plugin gets what Nova would give it, or fails by name."""

import pytest

from scheduler_daemon import api
from scheduler_daemon.fleet.offline import OfflineFleet
from tests.builders import GB, fleet, node, uid
from tests.extending.offline import SMALL, decide, policy, request

GPU = {"vendor_id": "10de", "product_id": "20b5"}
GUEST = api.Instance(uid("a"), {"VCPU": 1}, flavor="m1.gpu", pci_devices=[api.DeviceUse(**GPU)])
HOST = node(
    "h",
    GUEST,
    api.Instance(uid("b"), {"VCPU": 1}, project_id="research"),
    numa=[api.NumaCell(id=0, memory_mb=8 * GB, shared_cpus="0-7")],
    pci_pools=[api.PciPool(**GPU, count=3)],
)


def read(expression):
    found = []

    class Reader(api.BaseHostFilter):
        def host_passes(self, host_state, spec_obj):
            found.append(
                eval(
                    expression,
                    {"host": host_state, "guest": host_state.instances[uid("a")], "spec": spec_obj},
                )
            )
            return True

    call = request(flavor=SMALL | {"extra_specs": {"hw:numa_nodes": "1"}})
    decide(policy(filters=[Reader]), call, OfflineFleet(fleet(HOST)))
    return found[0]


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("guest.flavor == 'm1.gpu' and 'gpu' in guest.flavor", True),
        ("guest.flavor.name, guest.flavor['name']", ("m1.gpu", "m1.gpu")),
        ("[(pool['product_id'], pool['count']) for pool in host.pci_stats.pools]", [("20b5", 2)]),
        (f"host.instances['{uid('b')}'].project_id", "research"),
        ("getattr(host, 'a_note_of_its_own', None)", None),
    ],
)
def test_what_is_known_has_novas_shape(expression, value):
    assert read(expression) == value


@pytest.mark.parametrize(
    ("expression", "named"),
    [
        ("'extra_specs' in guest.flavor", "extra_specs"),
        ("getattr(guest.flavor, 'extra_specs', {})", "extra_specs"),
        ("getattr(guest, 'project_id', None)", "project_id"),
        ("guest.name", "name"),
        ("getattr(guest, 'user_id', None)", "user_id"),
        ("host.numa_topology or []", "numa_topology"),
        ("host.pci_stats and host.pci_stats.support_requests([], {})", "support_requests"),
        ("getattr(host, 'allocation_candidates', [])", "allocation_candidates"),
        ("host.updated", "updated"),
        ("spec.numa_topology", "numa_topology"),
        ("getattr(spec, 'requested_networks', None)", "requested_networks"),
    ],
)
def test_what_is_not_known_fails_the_request_by_name(expression, named):
    with pytest.raises(api.PluginError, match=f"Reader failed.*{named}"):
        read(expression)
