"""A driver of one's own."""

from scheduler_daemon.api import Driver, Shortlist


class BestFitScheduler(Driver):
    """Take the host with the least free memory, which keeps the large gaps for large instances."""

    def rank(self, hosts: Shortlist) -> None:
        hosts.apply_filters()
        hosts.add_score("BestFit", -hosts.fleet.free_ram_mb[hosts.rows])
