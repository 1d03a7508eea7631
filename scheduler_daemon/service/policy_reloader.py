import logging
import stat
import threading
from pathlib import Path

from scheduler_daemon.analysis.watched_flavors import watched_flavors
from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.policy_file import overlaid, read_policy_file
from scheduler_daemon.engine.configured_policy import checked_policy
from scheduler_daemon.engine.policy import Policy
from scheduler_daemon.formats.documents import Document
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import printable
from scheduler_daemon.monitoring.tally import Tally

LOG = logging.getLogger(__name__)

_COMPARED_BYTES = 2**20
_LONGEST_ERROR = 1000


class PolicyReloader:
    """A change that cannot be loaded is logged, and leaves the last good policy in force.

    `config` stays that of the start, so a worker that replaces a dead one joins the same Redis and broker.
    """

    def __init__(self, config: Config) -> None:
        self.config = self._latest = config
        self.watched_flavors = watched_flavors(config.settings)
        self._file_seen = _stamp(config)
        self._policy, self._document = _load(config)
        self._lock = threading.Lock()
        self._errors: dict[str, str] = {}  # why the config or the policy file on disk is not in force
        self.tally = Tally()  # a worker puts its own here

    @property
    def has_a_watch(self) -> bool:
        return bool(self.watched_flavors or self.config.settings.capacity.failover_interval)

    @property
    def error(self) -> str:
        return "; ".join(self._errors.copy().values())

    def current(self) -> Policy:
        return self._policy

    def warnings(self) -> list[str]:
        started, latest = _fixed_at_start(self.config), _fixed_at_start(self._latest)
        stale = [
            f"A change of {name} takes effect only at a restart"
            for name in started
            if started[name] != latest[name]
        ]
        return [*self._latest.warnings(), *self._policy.warnings, *stale]

    def check_policy_file(self) -> None:
        with self._lock:
            if (stamp := _stamp(self._latest)) == self._file_seen:
                return
            self._file_seen, settings = stamp, self._latest.settings
            try:
                document = read_policy_file(settings.scheduler.json_config_location)
                policy = Policy(overlaid(settings, document))
            except Exception as error:
                self._keep_last_good("policy file", error)
                return
            self._errors.pop("policy file", None)
            for warning in policy.warnings:
                if warning not in self._policy.warnings:
                    LOG.warning("%s", printable(warning))
            self._put_in_force(policy, document)

    def reload_config(self) -> None:
        """Plugins read the global CONF, so call this while no request is being decided."""
        with self._lock:
            try:
                config = self._latest.reread()
                if config.settings.in_nova_cloud != self.config.settings.in_nova_cloud:
                    raise InvalidInput("[placement] auth_type can be set or unset only with a restart")
            except Exception as error:
                self._keep_last_good("config", error)
                return
            stamp = _stamp(config)
            try:
                config.make_global()
                policy, document = self._load_again(config)
            except Exception as error:
                self._keep_last_good("config", error)
                self._latest.make_global()
                return
            self._latest, self._file_seen = config, stamp
            self._errors.pop("config", None)
            self._put_in_force(policy, document)

    def renew_lock(self) -> None:
        """Call this after a fork, since another thread of the parent may have held the lock."""
        self._lock = threading.Lock()

    def _load_again(self, config: Config) -> tuple[Policy, Document | None]:
        """A policy file that is broken or gone neither holds up the config nor loses its last good text."""
        try:
            loaded = _load(config)
        except InvalidInput as error:
            if not self._document or _policy_path(config) != _policy_path(self._latest):
                raise
            policy = checked_policy(config, overlaid(config.settings, self._document))
            self._errors["policy file"] = str(error)[:_LONGEST_ERROR]
            self.tally.add("policy_errors")
            LOG.error("Keeping the last good policy file: %s", printable(str(error)))
            return policy, self._document
        self._errors.pop("policy file", None)
        return loaded

    def _put_in_force(self, policy: Policy, document: Document | None) -> None:
        self._policy, self._document = policy, document
        LOG.info("Policy %s is in force", policy.version)

    def _keep_last_good(self, source: str, error: Exception) -> None:
        self._errors[source] = str(error)[:_LONGEST_ERROR]
        self.tally.add("policy_errors")
        unforeseen = not isinstance(error, InvalidInput)
        LOG.error("Keeping policy %s: %s", self._policy.version, printable(str(error)), exc_info=unforeseen)


def _policy_path(config: Config) -> str:
    return config.settings.scheduler.json_config_location


def _load(config: Config) -> tuple[Policy, Document | None]:
    document = read_policy_file(path) if (path := _policy_path(config)) else None
    return checked_policy(config, overlaid(config.settings, document)), document


def _stamp(config: Config) -> tuple[object, ...] | None:
    """The stamp holds the text too, since two writes can fall within one tick of a file system's clock."""
    if not (path := _policy_path(config)):
        return None
    try:
        status, text = Path(path).stat(), b""
        if stat.S_ISREG(status.st_mode):
            with Path(path).open("rb") as file:
                text = file.read(_COMPARED_BYTES)
    except OSError as error:
        return (error.errno,)
    return status.st_ino, status.st_size, status.st_mtime_ns, text


def _fixed_at_start(config: Config) -> dict[str, object]:
    settings = config.settings
    return {
        "[DEFAULT] host": settings.general.host,
        "[DEFAULT] transport_url": config.oslo.transport_url,
        "[DEFAULT] control_exchange": config.oslo.control_exchange,
        "[scheduler] workers": settings.scheduler.workers,
        "[notifications]": settings.notifications,
        "[store]": settings.store,
        "[capacity]": settings.capacity,
        "[monitoring] bind": settings.monitoring.bind,
    }
