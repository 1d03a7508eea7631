"""The options that Nova reads on a compute host."""

import pytest

from scheduler_daemon import api
from scheduler_daemon.model.layout import Layout
from tests.safety.nova_options import REFUSED_BY_THE_AGENT

GIB_PAGE = 1 << 20
CELL = "numa: [{id: 0, memory_mb: 16384, huge_pages: {1048576: 8}}]"


@pytest.mark.parametrize(
    ("section", "key", "value", "substitute"), REFUSED_BY_THE_AGENT, ids=lambda each: str(each)[:30]
)
def test_what_the_agent_cannot_probe_stops_it_until_it_is_given(new_agent, section, key, value, substitute):
    with pytest.raises(api.InvalidInput, match=rf"line \d+: \[{section}\] {key}"):
        new_agent(**{section: {key: value}})
    if substitute:
        assert new_agent(**substitute).step().host == "test-host"


@pytest.mark.parametrize(
    ("sections", "cpus"),
    [
        ({"DEFAULT": {"vcpu_pin_set": "0"}}, {"VCPU": 1}),
        ({"DEFAULT": {"vcpu_pin_set": "0"}, "compute": {"cpu_shared_set": "0-1"}}, {"VCPU": 1}),
        ({"DEFAULT": {"vcpu_pin_set": "0"}, "compute": {"cpu_dedicated_set": "0-1"}}, {"PCPU": 2}),
        ({"compute": {"cpu_shared_set": "0", "cpu_dedicated_set": "1"}}, {"VCPU": 1, "PCPU": 1}),
    ],
)
def test_the_cpu_sets(new_agent, monkeypatch, sections, cpus):
    monkeypatch.setattr("psutil.cpu_count", lambda logical=True: 4)
    inventory = new_agent(**sections).step().inventory
    assert {name: each.total for name, each in inventory.items() if name.endswith("CPU")} == cpus


@pytest.mark.parametrize(
    ("line", "pages", "memory_mb"),
    [
        ("node:0,size:1GB,count:2", 6, 14336),
        ("node:0, size:1048576, count:99", 0, 8192),
        ("node:0,size:4,count:1024", 8, 16380),
    ],
)
def test_reserved_pages_are_offered_to_nobody(new_agent, line, pages, memory_mb):
    (cell,) = Layout.of(new_agent(CELL, DEFAULT={"reserved_huge_pages": line}).step()).cells
    assert (cell.pages_mb[GIB_PAGE], cell.memory_mb) == (1024 * pages, memory_mb)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"reserved_huge_pages": "node:0,size:big,count:2"}, "expected a line like"),
        ({"reserved_huge_pages": "node:1,size:1GB,count:2"}, "no NUMA cell 1"),
        ({"reserved_host_memory_mbs": 4096}, "did you mean"),
    ],
)
def test_a_bad_reservation_stops_the_agent(new_agent, options, named):
    with pytest.raises(api.InvalidInput, match=named):
        new_agent(CELL, DEFAULT=options)


@pytest.mark.parametrize(("own", "ratio"), [("", 2), (0, 2), (3, 3)])
def test_an_initial_ratio_is_the_default(new_agent, own, ratio):
    agent = new_agent(DEFAULT={"initial_cpu_allocation_ratio": 2, "cpu_allocation_ratio": own})
    assert agent.step().inventory["VCPU"].allocation_ratio == ratio


def test_an_excluded_image_type_has_no_trait(new_agent):
    traits = {"traits": "COMPUTE_IMAGE_TYPE_RAW,COMPUTE_IMAGE_TYPE_QCOW2"}
    agent = new_agent(agent=traits, compute={"image_type_exclude_list": "qcow2"})
    assert agent.step().traits == ["COMPUTE_IMAGE_TYPE_RAW"]


def test_the_disk_is_that_of_instances_path(new_agent):
    assert new_agent(DEFAULT={"instances_path": "/proc"}).step().inventory["DISK_GB"].total == 0


def test_a_new_node_can_start_out_disabled(new_agent, schedctl):
    new_agent(DEFAULT={"enable_new_services": False}).step()
    assert schedctl("host", "show", "test-host")["state"] == "disabled"
    schedctl("host", "enable", "test-host")
    new_agent().step()
    assert schedctl("host", "show", "test-host")["state"] == "up"
