"""With --nova, one more process does all that nova-scheduler does besides scheduling."""

from scheduler_daemon.conf.config import Config
from scheduler_daemon.openstack.databases import Databases
from scheduler_daemon.openstack.host_discovery import HostDiscovery
from scheduler_daemon.openstack.poller import Poller
from scheduler_daemon.openstack.service_row import ServiceRow
from scheduler_daemon.openstack.sync import Sync

_NOVAS_PERIOD = 60  # which an interval of 0 stands for


class NovaDuties:
    """Making this checks the config, and reaches no server. A shadow runs the sync, and writes nothing."""

    def __init__(self, config: Config, *, writes: bool) -> None:
        settings, databases = config.settings, Databases(config)
        self._sync, self._writers = Sync(config, is_shadows=not writes), list[Poller]()
        if writes and settings.nova_service.heartbeat:
            general, database = settings.general, databases.of_the_service_list()
            self._writers.append(
                ServiceRow(database, general.host, general.report_interval, general.service_down_time)
            )
        if writes and (interval := settings.scheduler.discover_hosts_in_cells_interval) >= 0:
            self._writers.append(HostDiscovery(databases, interval or _NOVAS_PERIOD))

    def run(self) -> None:
        for writer in self._writers:
            writer.start()
        self._sync.run(lambda: None)

    def stop(self) -> None:
        for writer in self._writers:
            writer.stop()
        self._sync.stop()
