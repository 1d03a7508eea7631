"""Placement stops in the middle of the scheduler's write, before or after it commits."""

import os
import signal

from tools.nova_cloud.admin import SMALL, check


def _boot_through_outage(admin, moment, killed):
    plane = admin.plane
    trap, trapped = plane.folder / f"trap-{moment}", plane.folder / "trapped"
    trapped.unlink(missing_ok=True)
    trap.touch()
    try:
        server = admin.create()
        admin.until("the scheduler's write", trapped.exists)
        check(
            list(admin.allocations()) == [server] * (moment == "after"), "Placement stopped at another moment"
        )
        if killed:
            plane.kill("placement")
        admin.settled(server, "ERROR")
    finally:
        trap.unlink(missing_ok=True)
        if "placement" in plane.processes:
            os.killpg(plane.processes["placement"].popen.pid, signal.SIGCONT)
        else:
            plane.start_placement()
    check([call.failure for call in admin.calls()] == ["NoValidHost"], f"answered {admin.calls()}")
    if not killed:
        admin.until("the paused write to end", lambda: any(write["trapped"] for write in admin.writes()))
    # The failed server is still there, since deleting it would have Nova free whatever was left.
    admin.expect({})
    later, host = admin.boot()
    admin.expect({later: {host: SMALL}})


def placement_killed_before_commit(admin):
    _boot_through_outage(admin, "before", killed=True)


def placement_killed_after_commit(admin):
    _boot_through_outage(admin, "after", killed=True)


def placement_paused_before_commit(admin):
    _boot_through_outage(admin, "before", killed=False)


def placement_paused_after_commit(admin):
    _boot_through_outage(admin, "after", killed=False)


OUTAGES = [
    placement_killed_before_commit,
    placement_killed_after_commit,
    placement_paused_before_commit,
    placement_paused_after_commit,
]
