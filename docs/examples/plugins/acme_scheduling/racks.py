"""A filter that reads a scheduler hint of its own."""

from scheduler_daemon.api import Filter, Fleet, InvalidRequest, Mask, Request


class RackFilter(Filter):
    """Honour `--hint rack=NAME`, where an aggregate's `rack` names the rack of its hosts."""

    run_filter_once_per_request = True

    def passes(self, fleet: Fleet, request: Request) -> Mask | None:
        rack = request.get_scheduler_hint("rack")
        if isinstance(rack, list):
            raise InvalidRequest("Invalid request: give the hint rack only once")
        return None if rack is None else fleet.has_metadata("rack", rack)

    def cause(self, request: Request) -> str:
        return f"outside rack {request.get_scheduler_hint('rack')}"
