"""Building the policy from a config and the policy file that it names."""

from scheduler_daemon.conf.policy_file import is_missing, with_policy_file
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.engine.policy import Policy


def load_policy(settings: Settings) -> Policy:
    """The policy of a config and its policy file, which need not exist yet."""
    path = settings.scheduler.json_config_location
    if not path or not is_missing(path):
        return Policy(with_policy_file(settings))
    policy = Policy(settings)
    policy.warnings.append(missing_file_warning(path))
    return policy


def missing_file_warning(path: str) -> str:
    return f"The policy file {path} does not exist; the config alone is in force"
