import logging
import os
import socket

LOG = logging.getLogger(__name__)


class Systemd:
    """Outside systemd this does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, or cotyledon would say READY before any worker has started.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = f"\0{address[1:]}" if address.startswith("@") else address
        microseconds = os.environ.get("WATCHDOG_USEC", "")
        self.watchdog_seconds = int(microseconds) / 1e6 if microseconds.isdecimal() else None

    def tell(self, *lines: str) -> None:
        if self._address:
            try:
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                    link.sendto("\n".join(lines).encode(), socket.MSG_DONTWAIT, self._address)
            except OSError as error:
                LOG.debug("systemd did not take %s: %s", lines, error)

    def ping(self) -> None:
        if self.watchdog_seconds:
            self.tell("WATCHDOG=1")
