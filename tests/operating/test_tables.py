import pytest

from scheduler_daemon import api
from scheduler_daemon.cli.tables import print_table
from tests.builders import EXAMPLES


def test_tables_fit_80_columns(config, schedctl, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    api.load_fleet(config, api.read_fleet_file(EXAMPLES / "fleet.yaml"))
    for command in (
        "host list",
        "host show legacy-2",
        "aggregate list",
        "aggregate show az1",
        "capacity --vcpus 4 --ram 8G",
        "plan drain legacy-2",
    ):
        table = [line for line in schedctl(*command.split(), table=True).splitlines() if "  " in line]
        assert 0 < max(map(len, table)) <= 80, command


@pytest.mark.parametrize("columns", [50, 80, 200])
def test_a_narrow_table_loses_no_word(capsys, monkeypatch, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    row = [
        "7b0e5a1c-3f52-4d0a-9c64-1e2f8a7d5b30",
        "has 4 VCPU free, asked 64; has no PCI device",
        "compute-0001.rack-17.example.org",
        12,
    ]
    print_table(["Instance", "Because", "Host", ">Free vCPUs"], [row])
    printed = capsys.readouterr().out
    assert max(map(len, printed.splitlines())) <= columns
    assert all(word in printed for cell in row for word in str(cell).split())
