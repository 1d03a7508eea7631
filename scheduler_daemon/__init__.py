"""The scheduler decides which host runs each VM. Programs import from `scheduler_daemon.api`."""

from importlib.util import find_spec

__version__ = "0.2.0"

if not find_spec("eventlet"):  # oslo.messaging 16 starts oslo.service, whose default needs it
    from oslo_service import backend

    backend.register_backend_default_hook(lambda: backend.BackendType.THREADING)
