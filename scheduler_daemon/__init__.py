"""Decides which host runs each virtual machine. Programs import from `scheduler_daemon.api`."""

__version__ = "0.1.0"
