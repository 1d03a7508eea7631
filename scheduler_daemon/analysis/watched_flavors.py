from typing import NamedTuple

from scheduler_daemon.conf.pairs import parse_pairs
from scheduler_daemon.conf.settings import Settings
from scheduler_daemon.fit.demand import demand_of
from scheduler_daemon.formats.request_file import read_request_file
from scheduler_daemon.formats.typed import suggestion
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.request import SelectCall

_OPTION = "[capacity] flavors"
_MOST = 60  # each is a label of a metric


class WatchedFlavor(NamedTuple):
    name: str
    call: SelectCall
    threshold: float


def watched_flavors(settings: Settings) -> list[WatchedFlavor]:
    thresholds, path = dict(parse_pairs(_OPTION, settings.capacity.flavors)), settings.capacity.request_file
    if not thresholds:
        return []
    if not path or len(thresholds) > _MOST:
        raise InvalidInput(
            f"{_OPTION} takes up to {_MOST} names, and needs a request_file that describes them"
        )
    calls, watched = read_request_file(path), []
    for name, threshold in thresholds.items():
        if threshold < 0:
            raise InvalidInput(f"{_OPTION}: the threshold of {name!r} must be 0 or more")
        if len(named := [call for call in calls if call.spec.flavor.name == name]) != 1:
            hint = "" if named else suggestion(name, [call.spec.flavor.name for call in calls])
            raise InvalidInput(
                f"{_OPTION}: {path} has {len(named)} requests for {name!r}, and must have one{hint}"
            )
        demand_of(named[0].spec, settings)  # refuses one that contradicts itself
        watched.append(WatchedFlavor(name, named[0], threshold))
    return watched
