"""A filter whose loading a test can hold up in one process."""

import logging
import os
from pathlib import Path

from scheduler_daemon.api import BaseHostFilter
from tests.harness.processes import wait_for


class SlowToLoad(BaseHostFilter):
    def __init__(self):
        if (gate := Path(os.environ["GATES"]) / f"closed-{os.getpid()}").exists():
            logging.getLogger(__name__).warning("Held while loading")
            wait_for(lambda: not gate.exists())

    def host_passes(self, host_state, spec_obj):
        return True
