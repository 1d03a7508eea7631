import logging

from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.policy_file import with_policy_file
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.conf.unsupported import unsupported_for_scheduling
from scheduler_daemon.engine.policy import InvalidPolicy, Policy
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.text import printable

LOG = logging.getLogger(__name__)


def load_policy(config: Config) -> Policy:
    """Return the policy of a config and its policy file, or raise InvalidInput."""
    return checked_policy(config, with_policy_file(config.settings))


def checked_policy(config: Config, settings: Settings) -> Policy:
    """Return the policy of `settings`, unless the config asks for a restriction that it would not apply."""
    policy = Policy(settings)  # first, so that plugins' options are known
    if problems := [*config.mistakes(), *unsupported_for_scheduling(config)]:
        raise InvalidPolicy(problems)
    return policy


def ratio_keys(settings: Settings) -> dict[str, str]:
    """Return the policy's ratio keys. A policy that cannot be loaded here must not lock an operator out."""
    try:
        return Policy(with_policy_file(settings)).ratio_keys
    except InvalidInput as error:
        LOG.warning(
            "Using the hosts' own ratios, since the policy cannot be loaded: %s", printable(str(error))
        )
        return {}
