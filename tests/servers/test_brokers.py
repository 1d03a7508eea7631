"""A broker of three is away, or holds queues that were declared with other options."""

import pytest

from scheduler_daemon import api
from scheduler_daemon.messaging import transport
from scheduler_daemon.messaging.declarations import check_for_workers, delete_queue_if_unused
from scheduler_daemon.service.preflight import check_servers
from tests.builders import fleet, node, spec
from tests.harness.processes import free_port
from tests.harness.relay import Relay, silent_port

QUORUM, DURABLE = {"rabbit_quorum_queue": True}, {"amqp_durable_queues": True}


@pytest.fixture(params=["refuses", "hangs"])
def one_of_three_down(request, deployment, rabbit_server, closing, monkeypatch):
    down = free_port() if request.param == "refuses" else closing(silent_port()).getsockname()[1]
    ports = [down, rabbit_server.port, closing(Relay(rabbit_server.port)).port]
    hosts = ",".join(f"guest:guest@127.0.0.1:{port}" for port in ports)
    deployment.configure(DEFAULT={"transport_url": f"rabbit://{hosts}/"})
    monkeypatch.setattr("random.shuffle", lambda hosts: None)  # so the bad one always comes first here


def test_one_broker_of_three_is_down(one_of_three_down, deployment, config, schedctl):
    api.load_fleet(config, fleet(node("h1")))
    with api.Service(config), api.SchedulerClient(config, timeout=4) as client:
        assert client.select_destinations(spec(), None)[0][0].host == "h1"
        assert schedctl("status")["healthy"]


def test_all_brokers_are_down():
    ports = [free_port() for _ in range(3)]
    url = f"rabbit://{','.join(f'u:hunter2@127.0.0.1:{port}' for port in ports)}/"
    with pytest.raises(api.SchedulerUnavailable, match=f"{ports[2]} is unavailable: .*refused"):
        transport.check_broker(api.Config(overrides={"DEFAULT": {"transport_url": url}}))


@pytest.fixture
def with_options(deployment):
    def config(options, **sections):
        return api.Config([deployment.config_file], overrides={"oslo_messaging_rabbit": options, **sections})

    return config


@pytest.fixture
def used_with(rabbit_server):
    """Leaves the exchange and one queue as oslo.messaging does with these options."""

    def declare(options, queue="scheduler"):
        arguments = {"x-queue-type": "quorum"} if options == QUORUM else {}
        with rabbit_server.connection() as connection:
            channel, kind = connection.default_channel, {"durable": bool(options), "auto_delete": False}
            channel.exchange_declare("nova", "topic", **kind)
            channel.queue_declare(queue, arguments=arguments, **kind)

    yield declare
    rabbit_server.clear()


@pytest.mark.parametrize(
    ("before", "now"),
    [({}, QUORUM), (QUORUM, {}), ({}, DURABLE), (DURABLE, {}), (DURABLE, QUORUM), (QUORUM, DURABLE)],
)
def test_another_kind_of_queue_on_a_used_broker(used_with, with_options, before, now):
    used_with(before)
    with pytest.raises(api.InvalidInput, match=r"queue scheduler, .*rabbit_quorum_queue.*delete them"):
        api.Service(with_options(now))
    check_for_workers(with_options(before))


def test_the_daemon_exits_and_starts_after_the_remedy(deployment, used_with, rabbit_server):
    used_with({})
    deployment.configure(oslo_messaging_rabbit=QUORUM)
    result = deployment.run("scheduler-daemon")
    assert (result.returncode, "the exchange nova, the queue scheduler," in result.stderr) == (2, True)
    rabbit_server.clear()
    assert deployment.start_daemon().stop() == 0


def test_a_queue_of_notifications_of_another_kind(used_with, with_options):
    used_with(DURABLE, "notifications.info")
    config = with_options(QUORUM)
    with pytest.raises(api.InvalidInput, match=r"the queue notifications\.info, .*x-queue-type"):
        api.NotificationListener(config, print)
    assert "the queue notifications.info, " in check_servers(config)[-1]
    used_with(DURABLE)
    with pytest.raises(api.InvalidInput, match=r"the queue scheduler, the queue notifications\.info, "):
        check_servers(config)


def test_a_client_is_told_of_an_exchange_that_it_cannot_use(used_with, with_options):
    used_with(QUORUM)
    with pytest.raises(api.InvalidInput, match="the exchange nova, "):
        api.SchedulerClient(with_options({}))


def test_a_nova_cloud_may_ask_for_durable_queues_that_it_never_got(used_with, with_options):
    used_with({})
    cloud = {"placement": {"auth_type": "none"}}
    check_for_workers(with_options(DURABLE, **cloud))
    with pytest.raises(api.InvalidInput, match="the exchange nova, "):
        check_for_workers(with_options(QUORUM, **cloud))


def test_a_queue_is_not_deleted_from_under_another_worker(deployment, config, rabbit_server, request):
    name, link = deployment.prefix, transport.rpc_transport(config)
    request.addfinalizer(link.cleanup)
    with rabbit_server.connection() as other:
        other.default_channel.queue_declare(name, auto_delete=False)
        tag = other.default_channel.basic_consume(name)
        delete_queue_if_unused(link, name)
        assert rabbit_server.queue_state(name) == (0, 1)
        other.default_channel.basic_cancel(tag)
    delete_queue_if_unused(link, name)
    assert rabbit_server.queue_state(name) is None
