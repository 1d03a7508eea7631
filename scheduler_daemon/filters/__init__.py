"""Filters say which hosts may take an instance. A plugin in Nova's form imports its base class here."""

from scheduler_daemon.filters.base import BaseHostFilter

__all__ = ["BaseHostFilter"]
