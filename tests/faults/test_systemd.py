"""The units, and what the services tell a real notify socket."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from scheduler_daemon import api
from tests.builders import ROOT, fleet, node, spec, uid
from tests.conftest import started
from tests.harness.servers import find_program

WATCHDOG_SECONDS = 2


class NotifySocket:
    def __init__(self, name):
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(f"\0{name}")
        self.env = {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": str(WATCHDOG_SECONDS * 10**6)}

    def next(self, seconds=60, pings=False):
        """The first line of the next message; None after this much silence."""
        self._socket.settimeout(seconds)
        try:
            while (line := self._socket.recv(4096).decode().split("\n")[0]) == "WATCHDOG=1" and not pings:
                pass
        except TimeoutError:
            return None
        return line

    def close(self):
        self._socket.close()


@pytest.fixture
def systemd(deployment):
    yield (notify := NotifySocket(deployment.prefix))
    notify.close()


@pytest.mark.parametrize("name", ["scheduler-daemon", "scheduler-agent", "scheduler-nova-sync"])
def test_systemd_accepts_the_unit_and_finds_it_hardened(name, tmp_path):
    analyze, unit = started(find_program, "systemd-analyze"), tmp_path / f"{name}.service"
    text = (ROOT / "etc/systemd" / unit.name).read_text()
    unit.write_text(text.replace("/opt/scheduler-daemon/bin", str(Path(sys.executable).parent)))
    verify = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert (verify.returncode, [line for line in verify.stderr.splitlines() if name in line]) == (0, [])
    rating = subprocess.run(
        [analyze, "security", "--offline=yes", "--threshold=25", unit], capture_output=True, text=True
    )
    assert rating.returncode == 0, rating.stdout


def test_the_daemon_is_ready_once_all_workers_consume_and_then_reloads_and_stops(
    deployment, systemd, rabbit_server
):
    deployment.configure(scheduler={"workers": 3})
    daemon = deployment.start("scheduler-daemon", env=systemd.env)
    assert systemd.next(pings=True) == "READY=1"
    assert rabbit_server.queue_state("scheduler") == (0, 3)
    assert systemd.next(pings=True) == "WATCHDOG=1"
    daemon.signal(signal.SIGHUP)
    assert [systemd.next(), systemd.next()] == ["RELOADING=1", "READY=1"]
    daemon.wait_for_log("is in force", times=4)
    assert (daemon.stop(), systemd.next()) == (0, "STOPPING=1")


def test_pings_stop_while_a_decision_hangs(deployment, config, client, systemd, tmp_path):
    deployment.configure(
        filter_scheduler={"enabled_filters": "tests.extending.plugins.Gate"}, scheduler={"workers": 2}
    )
    api.load_fleet(config, fleet(node("h1")))
    deployment.start_daemon(env=systemd.env)
    client.cast_select_destinations(spec(scheduler_hints={"gate": [str(tmp_path / "open")]}), [uid("a")])
    assert any(systemd.next(WATCHDOG_SECONDS, pings=True) is None for _ in range(40))
    (tmp_path / "open").touch()
    assert systemd.next(pings=True) == "WATCHDOG=1"


def test_the_agent_is_ready_once_it_has_reported(deployment, config, systemd):
    deployment.start("scheduler-agent", env=systemd.env)
    assert systemd.next(pings=True) == "READY=1"
    assert len(api.dump_fleet(config).nodes) == 1
    assert systemd.next(pings=True) == "WATCHDOG=1"
