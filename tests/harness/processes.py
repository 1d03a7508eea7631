"""Starting processes, waiting on them, and ending them."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

_ports_given = set()


def wait_for(condition, what="a condition", seconds=30, pause=0.02):
    """The first true value of `condition`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(pause)
    return value


def free_port():
    """Below the range for outgoing connections, so it is still free when a server restarts."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def accepts_connections(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def command_path(name):
    return str(Path(sys.executable).parent / name)


def run_command(name, *arguments, **options):
    """One of the project's commands, to its end."""
    command = [command_path(name), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


class Process:
    def __init__(self, command, log_path, env=None):
        self.log_path = Path(log_path)
        self._log_start = self.log_path.stat().st_size if self.log_path.exists() else 0
        with self.log_path.open("ab") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.log_path.parent,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **(env or {})},
                start_new_session=True,
            )

    @property
    def log(self):
        return self.log_path.read_bytes()[self._log_start :].decode(errors="replace")

    @property
    def children(self):
        return [child for child in psutil.Process(self.popen.pid).children() if child.status() != "zombie"]

    def wait_until(self, condition, what, seconds=60):
        def reached():
            if not (value := condition()) and self.popen.poll() is not None:
                raise RuntimeError(f"the process ended before {what}:\n{self.log[-3000:]}")
            return value

        try:
            return wait_for(reached, what, seconds)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.log[-3000:]}") from None

    def wait_for_log(self, text, times=1, seconds=60):
        self.wait_until(lambda: self.log.count(text) >= times, f"{text!r} in its log", seconds)

    def signal(self, number):
        self.popen.send_signal(number)

    def stop(self):
        """SIGTERM; returns the exit status."""
        self.popen.terminate()
        return self.popen.wait(90)

    def kill(self):
        """SIGKILL, for the process and all that it started."""
        if self.popen.poll() is None:
            family = psutil.Process(self.popen.pid).children(recursive=True)
            os.killpg(self.popen.pid, signal.SIGKILL)
            self.popen.wait()
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
