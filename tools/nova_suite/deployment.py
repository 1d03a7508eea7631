"""The product as one of Nova's tests meets it: a sync, and a worker without its RPC server."""

import json
import tempfile
import threading
import time
import types
import uuid
from functools import cached_property

import nova.conf
import oslo_messaging
from nova import exception, rpc
from nova.db.api import api as api_database
from nova.objects.base import NovaObjectSerializer
from oslo_serialization import jsonutils

from scheduler_daemon.conf.config import Config
from scheduler_daemon.conf.registration import list_opts
from scheduler_daemon.engine.configured_policy import load_policy
from scheduler_daemon.messaging.endpoints import NovaEndpoint
from scheduler_daemon.monitoring.tally import Tally
from scheduler_daemon.openstack.poller import Poller
from scheduler_daemon.openstack.sync import Sync
from scheduler_daemon.service.decision_log import DecisionLog
from scheduler_daemon.service.manager import Manager
from scheduler_daemon.service.nova_cloud import NovaCloud
from scheduler_daemon.service.scheduler import Scheduler
from scheduler_daemon.service.shared_mirror import SharedMirror
from scheduler_daemon.store.client import Store
from scheduler_daemon.store.history import History
from scheduler_daemon.store.refresh_requests import await_refresh
from tools.nova_suite.neutron import serve_neutron

CONF = nova.conf.CONF
_SECTIONS = ("scheduler", "filter_scheduler", "metrics", "compute", "workarounds")
_PASS_SECONDS = 30


class Deployment:
    """It starts at the test's first request."""

    current = None

    def __init__(self, test, redis_url):
        self.calls, self.placement_url, self.filters_at_start = 0, None, {}
        self.skipped_a_spy = False
        self._test, self._store_options = test, {"url": redis_url, "key_prefix": uuid.uuid4().hex}
        self._lock, self._request = threading.Lock(), threading.local()
        self._options = self._policy = self._endpoint = None

    def select(self, context, arguments):
        self._request.context = context
        with self._lock:
            self.calls += 1
            self._configure()
        # A test changes the cloud and asks at once, where a real cloud's sync has a moment to follow.
        await_refresh(self._store, time.monotonic() + _PASS_SECONDS)
        try:
            reply = self._endpoint.select_destinations(
                _as_json(context.to_dict()), **_on_the_wire(context, arguments)
            )
        except oslo_messaging.ExpectedException as expected:
            raise exception.NoValidHost(**expected.exc_info[1].kwargs) from None
        return NovaObjectSerializer().deserialize_entity(context, _as_json(reply))

    def cast(self, method, context, arguments):
        if endpoint := self._endpoint:
            getattr(endpoint, method)(_as_json(context.to_dict()), **_on_the_wire(context, arguments))

    def _configure(self):
        """Tests change options between requests, so each request looks."""
        ours = dict(list_opts())
        options = {
            section: {
                each.dest: CONF[section][each.dest] for each in ours[section] if each.dest in CONF[section]
            }
            for section in _SECTIONS
        }
        options["filter_scheduler"] |= self.filters_at_start
        options["DEFAULT"] = {name: CONF[name] for name in ("service_down_time", "default_availability_zone")}
        options["store"] = self._store_options
        options["api_database"] = {"connection": str(api_database.get_engine().url)}
        options["placement"] = {"auth_type": "admin_token", "token": "admin", "endpoint": self.placement_url}
        if CONF.scheduler.query_placement_for_routed_network_aggregates:
            options["neutron"] = {"auth_type": "none", "endpoint_override": self._neutron_url}
        aliases = [" ".join(each.split()) for each in CONF.pci.alias]
        if (options, aliases) == self._options:
            return
        with tempfile.NamedTemporaryFile("w") as file:  # an override cannot give an option many times
            file.write("".join(["[pci]\n", *(f"alias = {each}\n" for each in aliases)]))
            file.flush()
            config = Config([file.name], overrides=options)
        self._policy, self._options = load_policy(config), (options, aliases)
        if not self._endpoint:
            self._start(config)

    @cached_property
    def _neutron_url(self):
        server = serve_neutron()
        self._test.addCleanup(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}"

    def _start(self, config):
        store, sync, tally = Store(config.settings), Sync(config), Tally()
        self._store, others = store, set(threading.enumerate())
        thread = threading.Thread(target=sync.run, args=[lambda: None], daemon=True)
        thread.start()

        def stop():
            self._endpoint = None
            sync.stop()
            thread.join(_PASS_SECONDS)
            for each in set(threading.enumerate()) - others:
                if isinstance(getattr(getattr(each, "_target", None), "__self__", None), Poller):
                    each.join(_PASS_SECONDS)
            store.close()

        self._test.addCleanup(stop)
        mode = NovaCloud(config, store, tally)
        notifiers = types.SimpleNamespace(
            unversioned=self._notifier(lambda: rpc.get_notifier("scheduler")),
            versioned=self._notifier(lambda: rpc.get_versioned_notifier(f"nova-scheduler:{CONF.host}")),
        )
        manager = Manager(
            store,
            types.SimpleNamespace(current=lambda: self._policy),
            Scheduler(SharedMirror(store, tally), mode),
            mode,
            notifiers,
            DecisionLog("suite", tally, History(store)),
        )
        self._endpoint = NovaEndpoint(manager, None)

    def _notifier(self, novas):
        """Our payloads go to the test's own record, which would refuse an error, since Nova sends none."""

        def info(_, event, payload):
            novas().info(self._request.context, event, _as_json(payload))

        return types.SimpleNamespace(info=info, error=lambda *_: None)


def _as_json(value):
    return json.loads(jsonutils.dumps(value))


def _on_the_wire(context, arguments):
    serializer = rpc.RequestContextSerializer(NovaObjectSerializer())
    return _as_json({name: serializer.serialize_entity(context, each) for name, each in arguments.items()})
