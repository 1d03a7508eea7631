from collections.abc import Mapping


class SchedulerError(Exception):
    """The text is written for a person; a command that fails with it exits with `exit_status`."""

    exit_status = 1


class NoValidHost(SchedulerError):
    """An up-to-date fleet had no room. `rejections` counts hosts by rule, and does not cross the wire."""

    def __init__(self, message: str, rejections: Mapping[str, int] | None = None) -> None:
        super().__init__(message)
        self.rejections = dict(rejections or {})


class QuotaExceeded(SchedulerError):
    """A request would take its project past a quota. Nothing was claimed."""


class RequestSuperseded(SchedulerError):
    """A request arrived again after a later one had replaced its claim."""


class NodeTakenOver(SchedulerError):
    """Another agent reports this node."""


class InvalidInput(SchedulerError):
    """A file, an option, a report or an argument is wrong."""

    exit_status = 2


class InvalidRequest(InvalidInput):
    """A request is malformed or contradicts itself. Nothing was claimed."""


class InvalidField(InvalidRequest, ValueError):
    """A request's part cannot be built. As a ValueError, it gets its place from whatever parses the part."""


class UnsupportedRequest(InvalidRequest):
    """A request needs something that this scheduler cannot check."""


class PluginError(SchedulerError):
    """A filter, weigher, driver or host manager raised. The text names it; nothing was claimed."""

    exit_status = 2


class SchedulerBusy(SchedulerError):
    """The request ran out of time, in a search or because its plans were refused. Try again."""

    exit_status = 3


class SchedulerUnavailable(SchedulerError):
    """Redis, the broker or the daemon cannot serve now. Try again."""

    exit_status = 3


def as_scheduler_error(error: Exception) -> SchedulerError:
    """Return the error itself, or one that names only its type, since its text may hold anything."""
    if isinstance(error, SchedulerError):
        return error
    return SchedulerError(f"The scheduler failed with {type(error).__name__}; see its log")
