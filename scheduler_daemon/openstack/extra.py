from importlib.util import find_spec

from scheduler_daemon.model.errors import InvalidInput


def require_extra() -> None:
    """Call it before importing a module that reads Nova's databases."""
    if not (find_spec("sqlalchemy") and find_spec("keystoneauth1")):
        raise InvalidInput('[placement] auth_type needs the extra "openstack": pip install ".[openstack]"')
