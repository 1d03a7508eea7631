"""What every replaceable part of a policy has."""

from scheduler_daemon.conf.settings import Settings


class Rule:
    """`settings` holds every section of the config, and `options` is its [filter_scheduler]."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.options = settings.filter_scheduler

    @property
    def name(self) -> str:
        return type(self).__name__
