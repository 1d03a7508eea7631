"""The scheduler decides which host runs each VM. Programs import from `scheduler_daemon.api`."""

__version__ = "0.1.0"
