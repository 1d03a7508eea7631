"""Rules that say which hosts may take an instance. A plugin subclasses one of the two classes here."""

from scheduler_daemon.filters.base import BaseHostFilter, Filter

__all__ = ["BaseHostFilter", "Filter"]
