import logging

from oslo_log import formatters, handlers, log

from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput


def logging_warnings(config: Config) -> list[str]:
    if not _lacks_journal(config):
        return []
    return [
        f"{config.name_of('DEFAULT', 'use_journal')} needs the package systemd-python, so the log goes to"
        " standard error, which systemd puts in the journal"
    ]


def set_up_logging(config: Config, name: str) -> None:
    if _lacks_journal(config):
        config.oslo.set_override("use_journal", False)
        config.oslo.set_override("use_stderr", True)
    try:
        log.setup(config.oslo, name)
    except Exception as error:  # oslo.log lets each handler's own error through
        raise InvalidInput(f"Cannot set up logging: {error}") from None
    # oslo.log would append the error that is being handled, unescaped, to lines that have just stated it.
    formatters._get_error_summary = lambda record: ""
    logging.getLogger("oslo.messaging._drivers.impl_rabbit").addFilter(_QuorumAdviceOnce())


def _lacks_journal(config: Config) -> bool:
    return bool(config.oslo.use_journal and not getattr(handlers, "journal", None))


class _QuorumAdviceOnce(logging.Filter):
    """oslo.messaging repeats its advice on quorum queues for every transport of every worker."""

    _given = False

    def filter(self, record: logging.LogRecord) -> bool:
        if not str(record.msg).startswith("Quorum queues are disabled"):
            return True
        first, self._given = not self._given, True
        return first
