import getpass
import os
import socket

from scheduler_daemon.cli.output import warn
from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.store import operator_log
from scheduler_daemon.store.client import Store


def log_change(store: Store, what: str) -> None:
    """Have every daemon log what a command has just done, such as "Disabled compute-1", and who ran it."""
    try:
        operator_log.append(store, _operator(), what)
    except SchedulerUnavailable as error:
        warn(f"The change was made, but the daemons will not log it: {error}")


def _operator() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = f"uid {os.getuid()}"
    behind = os.environ.get("SUDO_USER")
    return f"{user}@{socket.gethostname()}" + (f" (sudo from {behind})" if behind else "")
