"""A filter that waits, for the flavor "slow", until a test lets it go."""

import logging
import os
from pathlib import Path

from scheduler_daemon.api import Filter
from tests.harness.processes import wait_for


class Gate(Filter):
    def passes(self, fleet, request):
        if request.flavor.name == "slow":
            logging.getLogger(__name__).warning("Held at the gate")
            wait_for((Path(os.environ["GATES"]) / "open").exists, seconds=120)
