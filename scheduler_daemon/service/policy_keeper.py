"""The policy in force, and replacing it while the daemon runs."""

import logging
import threading
from pathlib import Path

from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.policy_file import with_policy_file
from scheduler_daemon.engine.policy import Policy, load_policy
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import printable

LOG = logging.getLogger(__name__)


class PolicyKeeper:
    """A change that cannot be loaded is logged, and leaves the last good policy in force."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self._file_seen = self._file_stamp()
        self._policy = load_policy(config.settings)
        self._lock = threading.Lock()

    def current(self) -> Policy:
        return self._policy

    def warnings(self) -> list[str]:
        return [*self.config.warnings(), *self._policy.warnings]

    def check_policy_file(self) -> None:
        with self._lock:
            if (stamp := self._file_stamp()) != self._file_seen:
                self._file_seen = stamp
                try:
                    self._put_in_force(Policy(with_policy_file(self.config.settings)))
                except InvalidInput as error:
                    self._keep_last_good(error)

    def reload_config(self) -> None:
        """Plugins read the global CONF, so call this while no request is being decided."""
        with self._lock:
            try:
                config = self.config.reread()
                config.make_global()
                self._put_in_force(load_policy(config.settings))
            except InvalidInput as error:
                self.config.make_global()
                self._keep_last_good(error)
            else:
                self.config = config
                self._file_seen = None  # it may have changed since it was read just now

    def renew_lock(self) -> None:
        """After a fork, since another thread of the parent may have held it."""
        self._lock = threading.Lock()

    def _put_in_force(self, policy: Policy) -> None:
        if policy.version != self._policy.version:
            LOG.info("Policy %s is in force", policy.version)
        self._policy = policy

    def _keep_last_good(self, error: InvalidInput) -> None:
        LOG.error("Keeping policy %s: %s", self._policy.version, printable(str(error)))

    def _file_stamp(self) -> tuple[int, ...] | None:
        if not (path := self.config.settings.scheduler.json_config_location):
            return None
        try:
            status = Path(path).stat()
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
