"""Rules that rank the hosts that passed. A plugin subclasses one of the two classes here."""

from scheduler_daemon.weights.base import BaseHostWeigher, WeighedHost, Weigher

__all__ = ["BaseHostWeigher", "WeighedHost", "Weigher"]
