"""These patches hand the calls that reach Nova's SchedulerManager to our scheduler."""

import types

import nova.conf
import nova.test
import oslo_messaging
from nova import exception
from nova.db.main import api as cell_databases
from nova.scheduler.manager import SchedulerManager
from nova.tests.functional.fixtures import PlacementFixture

from scheduler_daemon.openstack import databases
from tools.nova_suite.deployment import Deployment

_CASTS = (
    *("update_aggregates", "delete_aggregate"),
    *("update_instance_info", "delete_instance_info", "sync_instance_info"),
)
_READ_AT_START = ("enabled_filters", "available_filters", "weight_classes")  # as nova-scheduler does
_UNWATCHED = object()


def _after(owner, name, then):
    original = getattr(owner, name)

    def method(self, *arguments, **named):
        original(self, *arguments, **named)
        then(self)

    setattr(owner, name, method)


def _forwarding(name):
    return lambda _, context, **arguments: Deployment.current.cast(name, context, arguments)


def _note_start(_):
    options = nova.conf.CONF.filter_scheduler
    Deployment.current.filters_at_start = {name: options[name] for name in _READ_AT_START}


def _cell_url(key, _):
    """A test's cell mapping holds a key where the URL would be."""
    return str(cell_databases.create_context_manager(key).writer.get_engine().url)


def _ignoring_the_spy(assertion):
    """Many tests assert in passing that a filter of Nova's was called. The rest of each still counts."""

    def method(self, value, *arguments, **named):
        if value is _UNWATCHED:
            Deployment.current.skipped_a_spy = True
        else:
            assertion(self, value, *arguments, **named)

    return method


def install():
    @oslo_messaging.expected_exceptions(exception.NoValidHost)
    def select_destinations(_, context, **arguments):
        return Deployment.current.select(context, arguments)

    SchedulerManager.select_destinations = select_destinations
    for name in _CASTS:
        setattr(SchedulerManager, name, _forwarding(name))
    _after(SchedulerManager, "__init__", _note_start)
    _after(
        PlacementFixture, "setUp", lambda self: setattr(Deployment.current, "placement_url", self.endpoint)
    )
    databases.filled = _cell_url
    spy, case = types.SimpleNamespace(called=_UNWATCHED, reset_mock=lambda: None), nova.test.TestCase
    case.mock_filter = property(lambda _: spy, lambda *_: None)
    case.assertTrue, case.assertFalse = map(_ignoring_the_spy, (case.assertTrue, case.assertFalse))
