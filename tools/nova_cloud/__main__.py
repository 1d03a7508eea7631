"""Start a Nova cloud with our scheduler, and take it through operations, races and outages."""

import argparse
import sys
import time

from tests.harness.processes import run_command
from tests.harness.servers import MissingServer
from tools.nova_cloud.admin import Admin, Failed, check
from tools.nova_cloud.cells import CELLS
from tools.nova_cloud.cloud import Cloud
from tools.nova_cloud.control_plane import control_plane, exit_on_sigterm
from tools.nova_cloud.draining import drain_by_plan
from tools.nova_cloud.moves_in_outages import MOVES_IN_OUTAGES
from tools.nova_cloud.operations import OPERATIONS
from tools.nova_cloud.outages import OUTAGES
from tools.nova_cloud.races import RACES
from tools.nova_cloud.switching import SWITCHING


def audit(admin):
    admin.boot()  # so that there is something to compare
    admin.expect_agreement()
    result = run_command("schedctl", "audit", "--config-file", admin.cloud.config_file)
    check(result.returncode == 0, result.stdout + result.stderr)


STEPS = {
    step.__name__: step for step in (*OPERATIONS, *RACES, *OUTAGES, *CELLS, *SWITCHING, drain_by_plan, audit)
} | MOVES_IN_OUTAGES


def run_step(admin, name):
    """Prints the outcome, leaves the cloud empty, and returns whether the step passed."""
    started, complaints, note = time.monotonic(), [], None
    admin.begin()
    try:
        note = STEPS[name](admin)
    except Failed as error:
        complaints.append(str(error))
    try:
        admin.delete_all()
        admin.expect({})
    except Failed as error:
        complaints.append(f"after its servers were deleted: {error}")
        for consumer in admin.allocations():
            admin.plane.placement("DELETE", f"/allocations/{consumer}")
    outcome = f"{'FAIL' if complaints else 'pass'}  {name} ({time.monotonic() - started:.0f} s)"
    print(outcome, "; ".join(complaints) or note or "", flush=True)
    return not complaints


def main():
    parser = argparse.ArgumentParser("nova-cloud", description=__doc__)
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"default: all of {', '.join(STEPS)}")
    parser.add_argument("--keep", action="store_true", help="leave the temporary folder, with every log")
    parser.add_argument("--bulk", action="store_true", help="let the sync read Placement's database")
    parser.add_argument(
        "--openstack",
        default=sys.prefix,
        metavar="DIR",
        help="a virtual environment with another release of Nova",
    )
    options = parser.parse_args()
    if unknown := [name for name in options.steps if name not in STEPS]:
        parser.error(f"no such step: {', '.join(unknown)}")
    exit_on_sigterm()
    print("Starting the cloud, which takes a minute or two.", flush=True)
    try:
        with control_plane(whole=True, keep=options.keep, openstack=options.openstack) as plane:
            print(f"It runs Nova {plane.release()}. Its logs are in {plane.folder}.", flush=True)
            admin = Admin(cloud := Cloud(plane, options.bulk))
            cloud.start_nova()
            cloud.start_scheduler()
            admin.create_flavors()
            admin.expect({})
            passed = [run_step(admin, name) for name in options.steps or STEPS]
    except (Failed, MissingServer) as error:
        sys.exit(str(error))
    print(f"{passed.count(True)} passed, {passed.count(False)} failed.")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
