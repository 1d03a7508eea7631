import argparse
import logging
import signal

from scheduler_daemon.cli import command
from scheduler_daemon.conf.unsupported import unsupported_for_scheduling
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.openstack.extra import require_extra
from scheduler_daemon.service.systemd import Systemd

LOG = logging.getLogger(__name__)

NAME = "scheduler-nova-sync"


def main(argv: list[str] | None = None) -> int:
    description = "Mirror a Nova cloud for the scheduler until SIGTERM. A second copy stands by."
    return command.run_service(NAME, description, argv, _mirror)


def _mirror(arguments: argparse.Namespace) -> int:
    config, systemd = command.read_config(arguments), Systemd()
    if not config.settings.in_nova_cloud:
        raise InvalidInput("[placement] auth_type is not set; give the nova.conf of a nova-scheduler")
    if problems := list(unsupported_for_scheduling(config)):
        raise InvalidInput("; ".join(problems))
    require_extra()
    from scheduler_daemon.openstack.sync import Sync

    with command.service_log(config, NAME):
        command.log_warnings(config.warnings())
        sync = Sync(config)
        for stop in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop, lambda *_: sync.stop())
        signal.signal(
            signal.SIGHUP, lambda *_: LOG.warning("SIGHUP does nothing; restart to read the config")
        )
        systemd.tell("READY=1")  # a copy that stands by makes no pass, so this cannot wait for one
        sync.run(systemd.ping)
    return 0
