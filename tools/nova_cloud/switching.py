"""An operator tries a shadow beside nova-scheduler, switches to our scheduler under load, and goes back."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import oslo_messaging
import psutil

from scheduler_daemon import api
from scheduler_daemon.messaging import transport
from tests.harness.processes import command_path, run_command
from tools.nova_cloud.admin import check
from tools.nova_cloud.cloud import SECOND_HOSTS
from tools.nova_cloud.control_plane import START_SECONDS

_CALLERS, _BOOTS_IN_A_PHASE = 3, 9
_OURS = ("scheduler-daemon", "scheduler-nova-sync")


@contextmanager
def _novas_scheduler(admin):
    """Nova's own scheduler serves, and nothing of ours runs."""
    plane = admin.plane
    for name in _OURS:
        plane.processes.pop(name).stop()
    try:
        _start_novas(admin)
        yield
    finally:
        for name in {"nova-scheduler", "ours"} & plane.processes.keys():
            plane.kill(name)
        admin.cloud.start_scheduler()


def _start_novas(admin):
    plane = admin.plane
    before = plane.consumers("scheduler")
    plane.start_openstack("nova-scheduler", admin.cloud.config_file).wait_until(
        lambda: plane.consumers("scheduler") == before + 2, "its workers", START_SECONDS
    )


def _start_ours(admin, *flags):
    """It starts as a tool that deploys Nova would start it: by that name, and with no file given."""
    home = admin.plane.folder / "operator"
    (home / ".nova").mkdir(parents=True, exist_ok=True)
    (home / ".nova/nova.conf").write_text(admin.cloud.config_file.read_text())
    (home / ".nova/nova-scheduler.conf").write_text("[scheduler]\ndiscover_hosts_in_cells_interval = 2\n")
    if not (link := home / "nova-scheduler").exists():
        link.symlink_to(command_path("scheduler-daemon"))
    process = admin.plane.start("ours", link, *flags, HOME=home)
    process.wait_for_log("Ready: shadow" if flags else "Ready: 2 workers", seconds=START_SECONDS)
    return process


def shadow_run(admin):
    with _novas_scheduler(admin):
        shadow = _start_ours(admin, "--shadow")
        admin.begin()
        servers = [admin.boot(flavor=flavor)[0] for flavor in ["small", "large", "large"] * 4]
        admin.settled(admin.create("huge"), "ERROR")
        admin.act(servers[0], "os-migrateLive", {"host": None, "block_migration": "auto"})
        admin.wait_for_migration(servers[0], "completed")

        def report():
            result = run_command("schedctl", "shadow", "-f", "json", "--config-file", admin.cloud.config_file)
            return result.returncode == 0 and (data := json.loads(result.stdout))["requests"] == 14 and data

        data = admin.until("every comparison", report)
        check(len(admin.calls()) == 14, f"answered {admin.calls()}")
        check(data["results"]["neither"] == 1, f"compared {data}")
        check(data["results"]["best"] + data["results"]["lower"] == 13, f"compared {data}")
        check(shadow.stop() == 0, shadow.log[-2000:])
        del admin.plane.processes["ours"]
        check("shadow" not in admin.plane.rabbit.control("list_queues", "name"), "its queue is still there")
    times = {side: each["median"] for side, each in data["milliseconds"].items()}
    return f"Nova's host was among our best in {data['results']['best']} of 13; median ms {times}"


def switch_and_back(admin):
    plane, stopping, booted = admin.plane, threading.Event(), []

    def keep_booting():
        while not stopping.is_set():
            booted.append(admin.boot()[0])
            admin.nova("DELETE", f"/servers/{booted[-1]}")

    def serve_for_a_while():
        goal = len(booted) + _BOOTS_IN_A_PHASE
        admin.until("more boots", lambda: len(booted) >= goal or any(each.done() for each in callers), 300)

    with _novas_scheduler(admin), ThreadPoolExecutor(_CALLERS) as pool:
        callers = [pool.submit(keep_booting) for _ in range(_CALLERS)]
        try:
            serve_for_a_while()
            ours = _start_ours(admin)
            plane.processes.pop("nova-scheduler").popen.terminate()
            admin.until("Nova's workers to leave", lambda: plane.consumers("scheduler") == 2, 300)
            serve_for_a_while()
            _probe(admin, ours)
            _start_novas(admin)
            check(plane.processes.pop("ours").stop() == 0, ours.log[-2000:])
            serve_for_a_while()
        finally:
            stopping.set()
        for caller in callers:
            caller.result()  # a boot that failed raises here
    placed = ours.log.count(" Placed ")
    check(_BOOTS_IN_A_PHASE - _CALLERS <= placed < len(booted), f"ours placed {placed} of {len(booted)}")
    return f"{len(booted)} boots, {placed} of them through ours, and none failed"


def _probe(admin, ours):
    check(psutil.Process(ours.popen.pid).name() == "nova-scheduler", "its process has another name")
    broker = transport.rpc_transport(api.Config([admin.cloud.config_file]))
    target = oslo_messaging.Target(topic="scheduler", server="scheduler", namespace="baseapi", version="1.1")
    answer = oslo_messaging.get_rpc_client(broker, target, timeout=30).call({}, "ping", arg="probe")
    broker.cleanup()
    check(answer == {"service": "scheduler", "arg": "probe"}, f"ping gave {answer}")

    def row():
        (service,) = admin.nova("GET", "/os-services?binary=nova-scheduler")["services"]
        return service

    before = row()["updated_at"]
    admin.until(
        "a heartbeat in the service list", lambda: row()["updated_at"] != before and row()["state"] == "up"
    )
    query, host = admin.plane.database.query, SECOND_HOSTS[1]
    query("delete from nova_api.host_mappings where host = %s", host)
    query("update nova_cell2.compute_nodes set mapped = 0 where host = %s", host)
    admin.until(
        "the host to be mapped", lambda: query("select 1 from nova_api.host_mappings where host = %s", host)
    )


SWITCHING = [shadow_run, switch_and_back]
