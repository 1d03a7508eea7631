"""A call that comes late, or again, must not undo what its conductor has done since."""

import pytest

from scheduler_daemon import api
from tests.builders import claims_in, fleet, node, spec, uid

A = uid("a")
NODES = {name: node(name).uuid for name in ("h1", "h2", "h3")}
ASKED = {"flavor": {"vcpus": 1, "memory_mb": 512}}


@pytest.fixture
def held(config, closing):
    api.load_fleet(config, fleet(*map(node, NODES)))
    closing(api.Service(config))
    return lambda: claims_in(api.dump_fleet(config)).get(A)


@pytest.mark.parametrize("one_id", [False, True])
@pytest.mark.parametrize("meanwhile", ["nothing", "release"])
def test_a_copy_of_a_claim_leaves_the_next_one(held, client, meanwhile, one_id):
    context = api.Context()
    assert client.claim(spec(), A, NODES["h2"], context=context)
    assert client.claim(spec(), A, NODES["h2"], context=context)
    if meanwhile == "release":
        client.release([A])
    assert client.claim(spec(), A, NODES["h3"], context=context if one_id else None)
    assert not client.claim(spec(), A, NODES["h2"], context=context)
    assert held() == "h3"


def test_a_copy_of_a_claim_that_was_refused_leaves_the_next_one(held, client):
    context = api.Context()
    assert client.claim(spec(8), uid("other"), NODES["h2"])
    assert not client.claim(spec(), A, NODES["h2"], context=context)
    assert client.claim(spec(), A, NODES["h3"])
    client.release([uid("other")])
    assert not client.claim(spec(), A, NODES["h2"], context=context)
    assert held() == "h3"


def test_a_claim_can_be_renewed_after_its_host_has_reported_the_instance(held, client, config):
    context, running = api.Context(), spec().instance(A, {"VCPU": 1, "MEMORY_MB": 1024})
    assert client.claim(spec(), A, NODES["h2"], context=context)
    api.load_fleet(config, fleet(node("h2", running)))
    assert client.claim(spec(), A, NODES["h2"], context=context)
    api.load_fleet(config, fleet(node("h2", running)))
    api.load_fleet(config, fleet(node("h2")))
    assert not client.claim(spec(), A, NODES["h2"], context=context)
    assert held() is None


def test_a_copy_of_a_release_leaves_the_next_claim(held, client):
    context = api.Context()
    client.select_destinations(spec(), [A])
    client.release([A], context=context)
    client.select_destinations(spec(), [A])
    client.release([A], context=context)
    assert held() == "h1"
    client.release([A])
    assert held() is None


def test_a_conductor_may_use_one_request_id_throughout(held, client):
    context = api.Context()
    for _ in range(2):
        client.select_destinations(spec(), [A], context=context)
        assert held() == "h1"
        client.release([A], context=context)
        assert held() is None


def test_a_first_copy_that_a_later_call_of_its_sender_has_overtaken_does_nothing(held, wire):
    def call(sequence, method, sender="conductor-1", **args):
        client = wire.client("4.5") if "instance_uuids" in args and "spec_obj" in args else own
        return client.call({"sender": sender, "sequence": sequence}, method, **args)

    own = wire.client("1.0", namespace="scheduler_daemon")
    for sequence in (2, 9):  # the second renews it
        assert call(sequence, "claim", spec_obj=ASKED, instance_uuid=A, node_uuid=NODES["h3"])
    assert not call(5, "claim", spec_obj=ASKED, instance_uuid=A, node_uuid=NODES["h2"])
    call(6, "release", instance_uuids=[A])
    with pytest.raises(Exception, match="RequestSuperseded"):
        call(7, "select_destinations", spec_obj=ASKED, instance_uuids=[A])
    assert held() == "h3"
    call(1, "release", sender="conductor-2", instance_uuids=[A])
    assert held() is None


def runs_on(config, name):
    running = spec().instance(A, {"VCPU": 1, "MEMORY_MB": 1024})
    api.load_fleet(config, fleet(*(node(each, *[running] * (each == name)) for each in NODES)))


def test_a_copy_of_a_claim_does_nothing_after_the_next_one_was_confirmed(held, client, config):
    context = api.Context()
    assert client.claim(spec(), A, NODES["h2"], context=context)
    client.release([A])
    assert client.claim(spec(), A, NODES["h3"])
    runs_on(config, "h3")
    assert not client.claim(spec(), A, NODES["h2"], context=context)
    assert held() is None


@pytest.mark.parametrize("ending", ["confirmed", "released"])
def test_an_overtaken_call_does_nothing_after_the_later_claim_has_ended(held, wire, config, ending):
    def call(sequence, method, **args):
        client = wire.client("1.0", namespace="scheduler_daemon")
        return client.call({"sender": "conductor", "sequence": sequence}, method, **args)

    assert call(
        1 if ending == "released" else 3, "claim", spec_obj=ASKED, instance_uuid=A, node_uuid=NODES["h3"]
    )
    call(3, "release", instance_uuids=[A]) if ending == "released" else runs_on(config, "h3")
    assert not call(2, "claim", spec_obj=ASKED, instance_uuid=A, node_uuid=NODES["h2"])
    assert held() is None
    assert call(4, "claim", spec_obj=ASKED, instance_uuid=A, node_uuid=NODES["h2"])


def test_under_one_request_id_a_refused_claim_can_be_tried_again_and_a_move_undone(held, client, config):
    context = api.Context()
    assert client.claim(spec(8), uid("other"), NODES["h2"])
    client.select_destinations(spec(), [A], context=context)
    assert not client.claim(spec(), A, NODES["h2"], context=context)
    client.release([uid("other")])
    for name in ("h2", "h3", "h2"):
        assert client.claim(spec(), A, NODES[name], context=context)
        assert held() == name
        runs_on(config, name)
