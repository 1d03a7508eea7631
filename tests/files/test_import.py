import pytest

from scheduler_daemon import api
from scheduler_daemon.cli import schedctl

HOSTS = "host,vcpus,memory_mb,zone\na,8,16384,east\nb,32,65536,west\n"
INSTANCES = "host,name,vcpus,memory_mb\na,web,2,1536\nb,db,4,8192\n"


@pytest.fixture
def imported(tmp_path, capsys):
    def run(hosts=HOSTS, instances=INSTANCES, *arguments, encoding="utf-8", status=0):
        for name, text in (("hosts", hosts), ("instances", instances)):
            (tmp_path / f"{name}.csv").write_bytes(text.encode(encoding))
            arguments += (f"--{name}", str(tmp_path / f"{name}.csv"))
        assert schedctl.main(["fleet", "import", *arguments]) == status
        text, run.errors = capsys.readouterr()
        (tmp_path / "fleet.yaml").write_text(text)
        return text and api.read_fleet_file(tmp_path / "fleet.yaml")

    return run


def test_the_fleet_has_the_sizes_and_zones(imported):
    fleet = imported()
    a = fleet.nodes[0].report
    assert (a.inventory["MEMORY_MB"].total, a.instances[0].name, a.instances[0].resources) == (
        16384,
        "web",
        {"VCPU": 2, "MEMORY_MB": 1536},
    )
    assert [(each.availability_zone, each.hosts) for each in fleet.aggregates] == [
        ("east", ("a",)),
        ("west", ("b",)),
    ]
    assert imported.errors == ""


@pytest.mark.parametrize(
    "hosts",
    [
        HOSTS.replace(",", ";").replace("\n", "\r\n"),
        HOSTS.replace(",", "\t")
        .upper()
        .replace("\nA", "\na")
        .replace("\nB", "\nb")
        .replace("EAST", "east")
        .replace("WEST", "west"),
        "Our hosts,,,\n,,,\n" + HOSTS + ",,,\n",
        HOSTS.replace("16384", "16 GiB").replace("65536", "0.0625TB"),
        HOSTS.replace("16384", '"16,384"').replace("65536", "65 536 MB"),
        HOSTS.replace("memory_mb", "Memory (GB)").replace("16384", "16").replace("65536", "64.0"),
        HOSTS.replace("\nb", "\nhost,vcpus,memory_mb,zone\nb"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_other_ways_of_saving_give_the_same_fleet(imported, hosts, encoding):
    assert imported(hosts, encoding=encoding) == imported()


@pytest.mark.parametrize("total", ["Total,40,81920,", ",40,81920,"])
def test_a_total_row_is_named_and_left_out(imported, total):
    fleet = imported(HOSTS + total, INSTANCES + ",Total,6,9728")
    assert imported.errors.count("line 4: ignoring the row that sums up") == 2
    assert fleet == imported()


def test_columns_are_renamed_for_one_file_or_both(imported):
    hosts, instances = (
        HOSTS.replace("host", "Name").replace("vcpus", "Cores"),
        INSTANCES.replace("vcpus", "Cores"),
    )
    assert imported(hosts, instances, "--column", "hosts.host=name", "--column", "vcpus=Cores") == imported()


@pytest.mark.parametrize(
    ("hosts", "instances", "cause"),
    [
        (HOSTS, INSTANCES + "A,x,1,512", "line 4: the file of hosts has no 'A'; did you mean a?"),
        (HOSTS + "a,8,512,east", INSTANCES, "'a' is also on line 2"),
        (HOSTS + "Average,20,40960,", INSTANCES, "looks like a summary"),
        (HOSTS + "c,8,512,East", INSTANCES, "is spelt 'east' above"),
        (HOSTS + "c,8,2.000,east", INSTANCES, "two ways"),
        (HOSTS + "c,1.5,512,east", INSTANCES, "whole number"),
        (HOSTS + "c,8,lots,east", INSTANCES, "a size such as"),
        (HOSTS.replace("vcpus", "cores"), INSTANCES, "there is no vcpus"),
        (HOSTS.replace("zone", "zones"), INSTANCES, "did you mean zone"),
        (HOSTS, INSTANCES.replace("name", "uuid"), "expected a UUID"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_printed(imported, hosts, instances, cause):
    assert imported(hosts, instances, status=2) == ""
    assert cause in imported.errors


def test_overcommit_is_pointed_out_and_can_be_stated(imported):
    imported(HOSTS, busy := INSTANCES + "a,large,14,512")
    assert "2.00 times the VCPU of a" in imported.errors
    assert imported(HOSTS, busy, "--cpu-ratio", "4").nodes[0].report.inventory["VCPU"].limit == 32
    assert imported.errors == ""


def test_subtotals_are_left_out(imported):
    hosts = HOSTS.replace("\nb", "\neast Total,8,16384,\nb") + "west Total,32,65536,\nGrand Total,40,81920,"
    instances = INSTANCES.replace("\nb", "\na,Subtotal,2,1536\nb")
    assert imported(hosts, instances) == imported()


@pytest.mark.parametrize(
    ("heading", "cells", "megabytes"),
    [
        ("MemoryGB", ("8", "1"), 8192),
        ("Memory (TB) total", ("2", "1"), 2 * 1024**2),
        ("RAM", ("976.562", "1024.5"), 976),
        ("RAM", ("262,144.00", "1"), 262144),
        ("RAM", ("1.920 GB", "1,5 GB"), 1920 * 1024),
        ("RAM", ("1.920 GB", "1 GB"), None),
        ("RAM", ("976.562", "1"), None),
    ],
)
def test_a_size_is_read_by_its_heading_and_its_column_or_refused(imported, heading, cells, megabytes):
    hosts = f"host;vcpus;{heading};address\na;8;{cells[0]};10.1.0.5\nb;32;{cells[1]};10.1.0.6\n"
    fleet = imported(hosts, INSTANCES, "--column", f"hosts.memory_mb={heading}", status=0 if megabytes else 2)
    assert (
        fleet.nodes[0].report.inventory["MEMORY_MB"].total == megabytes
        if megabytes
        else "two ways" in imported.errors
    )
