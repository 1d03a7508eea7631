"""The scheduler decides which host runs each VM. Programs import from `scheduler_daemon.api`."""

from importlib.machinery import PathFinder

__version__ = "0.2.0"

# oslo.messaging 16 starts oslo.service, whose default needs eventlet. Nova forbids the usual look for it.
if not PathFinder.find_spec("eventlet"):
    from oslo_service import backend

    backend.register_backend_default_hook(lambda: backend.BackendType.THREADING)
