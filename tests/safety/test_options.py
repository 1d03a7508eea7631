"""The options that Nova reads in its scheduler and its API."""

import pytest

from scheduler_daemon import api
from tests.builders import GB, node, spec
from tests.safety.nova_options import REFUSED_BY_THE_DAEMON
from tests.store.ledger import Ledger

ZONE = api.Aggregate(name="z", hosts=["h1"], metadata={"availability_zone": "z"})


@pytest.mark.parametrize(("section", "key", "value"), REFUSED_BY_THE_DAEMON)
def test_what_cannot_be_honoured_is_refused_by_name(deployment, schedctl, section, key, value):
    deployment.configure(**{section: {key: value}})
    (error,) = schedctl("config", "check", status=2)["errors"]
    assert f"[{section}] {key}" in error


@pytest.mark.parametrize(("auth_type", "host"), [("", "h1"), ("password", "roomy")])
def test_default_schedule_zone_is_applied_where_no_api_has(redis_server, auth_type, host):
    ledger = Ledger(
        redis_server.url, DEFAULT={"default_schedule_zone": "z"}, placement={"auth_type": auth_type}
    )
    ledger.load(node("h1"), node("roomy", ram=64 * GB), aggregates=[ZONE])
    assert (ledger.place(spec(), "a"), ledger.place(spec(availability_zone="nova"), "b")) == (
        [host],
        ["roomy"],
    )


def test_disable_fallback_pcpu_query(redis_server):
    cells = [api.NumaCell(id=0, memory_mb=8 * GB, shared_cpus="0-7", dedicated_cpus="0-7")]
    pinned = spec(2, extra_specs={"hw:cpu_policy": "dedicated"})
    lenient, strict = (
        Ledger(redis_server.url, workarounds={"disable_fallback_pcpu_query": off}) for off in (0, 1)
    )
    for ledger in (lenient, strict):
        ledger.load(node("h1", numa=cells))
    assert lenient.place(pinned, "a") == ["h1"]
    with pytest.raises(api.NoValidHost, match="lack PCPU"):
        strict.place(pinned, "a")


def test_auth_section_makes_it_a_nova_cloud(deployment, schedctl):
    credentials = {
        "auth_type": "password",
        "auth_url": "http://127.0.0.1:1/v3",
        "username": "u",
        "password": "p",
    }
    deployment.configure(placement={"auth_section": "service"}, service=credentials)
    checked = schedctl("config", "check")
    assert "AggregateMultiTenancyIsolation" not in checked["policy"]["filters"]
    assert checked["policy"]["options"]["scheduler"]["explain_failures"] is False
    assert not api.Config([deployment.config_file]).standalone().settings.placement.auth_type
