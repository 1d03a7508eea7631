"""Weighers rank the hosts that passed. A plugin in Nova's form imports its base class here."""

from scheduler_daemon.weights.base import BaseHostWeigher, WeighedHost

__all__ = ["BaseHostWeigher", "WeighedHost"]
