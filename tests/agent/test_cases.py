"""Inputs made after real hosts and configs, each in a folder of tests/data/cases."""

import json
from xml.etree.ElementTree import fromstring

import pytest

from scheduler_daemon import api
from scheduler_daemon.agent.agent import Agent
from scheduler_daemon.cli import schedctl as command
from scheduler_daemon.formats.wire_requests import parse_select_call, spec_object
from scheduler_daemon.openstack.node_parts import numa_cells
from tests.builders import DATA, GB, node, spec, uid
from tests.store.ledger import Ledger

CASES = DATA / "cases"


class XmlFile:
    def __init__(self, path):
        self.text = path.read_text()

    def XMLDesc(self):
        return self.text

    def UUIDString(self):
        return fromstring(self.text).findtext("uuid")


@pytest.fixture
def report(libvirt, deployment, monkeypatch):
    """Runs the agent on a case's host. libvirt's test driver cannot be given these documents."""

    def run(case):
        host = CASES / case / "host"
        answers = {
            "getCapabilities": lambda _: (host / "capabilities.xml").read_text(),
            "getInfo": lambda _: ["x86_64", 64 * GB, 16],
            "listAllDomains": lambda _: list(map(XmlFile, host.glob("domains/*.xml"))),
            "nodeDeviceLookupByName": lambda _, name: XmlFile(host / f"devices/{name}.xml"),
        }
        for name, answer in answers.items():
            monkeypatch.setattr(libvirt.virConnect, name, answer)
        deployment.configure(agent={"libvirt_uri": "test:///default"})
        agent = Agent(api.Config([*(CASES / case).glob("*.conf"), deployment.config_file]))
        agent.step()
        agent.close()

    return run


@pytest.fixture
def explain(deployment, capsys, monkeypatch):
    """Gives the node of each of a case's requests, or None."""

    def run(case, *arguments):
        (requests,) = (CASES / case).glob("request*.yaml")
        files = [f"--config-file={path}" for path in (*(CASES / case).glob("*.conf"), deployment.config_file)]
        run.status = command.main(["explain", f"--request={requests}", "-f", "json", *files, *arguments])
        run.printed = capsys.readouterr()
        selections = (json.loads(line)["selections"] for line in run.printed.out.splitlines())
        return [each and each[0][0] for each in selections]

    return run


@pytest.mark.parametrize(
    ("case", "placed"),
    [
        ("agent-reserved-huge-pages", [True, False]),
        ("agent-vcpu-pin-set", [False]),
        ("agent-address-bits", [True, False, False]),
        ("agent-cpus-powered-down", [True]),
        ("agent-vf-through-macvtap", [False]),
        ("small-pages-of-64k", [True, False, True, False]),
    ],
)
def test_hosts(report, explain, schedctl, monkeypatch, case, placed):
    monkeypatch.chdir(CASES / case)
    report(case)
    assert list(map(bool, explain(case))) == placed
    schedctl("audit")


@pytest.mark.parametrize(
    ("case", "nodes"),
    [
        ("client-image-names", ["small-arm"] * 2),
        ("default-schedule-zone", ["h1"]),
        ("image-value-spelling", ["windows-1"] * 4),
    ],
)
def test_fleet_files(explain, case, nodes):
    assert explain(case, f"--fleet={CASES / case}/fleet.yaml") == nodes


def test_images_that_a_program_builds(redis_server):
    ledger = Ledger(redis_server.url)
    api.load_fleet(ledger.config, api.read_fleet_file(CASES / "client-image-names/fleet.yaml"))
    for name, value in (("architecture", "aarch64"), ("trait:CUSTOM_LICENSED", "required")):
        sent = spec(image=api.Image(properties={name: value}))
        received = parse_select_call({"spec_obj": spec_object(sent), "instance_uuids": [uid(name)]})
        assert ledger.place(received.spec, name) == ["small-arm"]


def test_a_plugin_that_needs_a_guests_extra_specs_fails_by_name(explain, monkeypatch):
    monkeypatch.syspath_prepend(folder := CASES / "plugin-reads-guest-flavor")
    assert explain(folder.name, f"--fleet={folder}/fleet.yaml") == []
    assert explain.status
    assert "OneCardFilter failed" in explain.printed.err


@pytest.mark.parametrize(("name", "fits", "too_much"), [("small", 12, 14), ("huge", 8, 11)])
def test_pages_that_novas_database_has_as_reserved(redis_server, name, fits, too_much):
    ledger = Ledger(redis_server.url)
    cells = numa_cells((CASES / f"sync-reserved-pages/{name}.json").read_text())
    ledger.load(node("a", ram=64 * GB, numa=cells))
    small = {"hw:mem_page_size": "small"}
    with pytest.raises(api.NoValidHost):
        ledger.place(spec(ram=too_much * GB, extra_specs=small), "large")
    assert ledger.place(spec(ram=fits * GB, extra_specs=small), "modest") == ["a"]
