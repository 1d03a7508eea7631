"""Each example does what docs/extending.md says that it does."""

import re
from collections import Counter

import pytest

from scheduler_daemon.api import InvalidRequest
from tests.extending.offline import EXAMPLES, chosen, decide, example_request, passed, policy, request

pytestmark = pytest.mark.usefixtures("installed")

DOCUMENTED = re.findall(
    r"^\| (?:`conf/(\S+)`|none) \| `requests/(\S+)\.yaml` \| ([a-d, ]+|no valid host)[:|]",
    (EXAMPLES.parent / "extending.md").read_text(),
    re.MULTILINE,
)


@pytest.mark.parametrize(("conf", "name", "hosts"), DOCUMENTED)
def test_an_example_gives_the_documented_hosts(conf, name, hosts, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    decision = decide(policy(*([f"conf/{conf}"] if conf else [])), example_request(name))
    assert (", ".join(chosen(decision)) or "no valid host") == hosts.strip()


def test_every_example_file_is_documented():
    assert {conf for conf, _, _ in DOCUMENTED if conf} == {each.name for each in EXAMPLES.glob("conf/*")}
    assert {name for _, name, _ in DOCUMENTED} == {each.stem for each in EXAMPLES.glob("requests/*")}


def test_the_column_filter_explains_itself():
    hot_only = decide(policy(filters=["cool_hosts"]), request(destination={"host": "a"}))
    assert "1 too hot" in str(hot_only.failure)
    assert "takes in air at 38 °C" in [each.reason for each in hot_only.explanation.rejected]


def test_a_ported_plugin_reads_its_own_option():
    rhel = request(image={"properties": {"os_distro": "rhel"}})
    assert passed(decide(policy(filters=["licence"]), rhel)) == "abcd"
    assert passed(decide(policy(EXAMPLES / "conf/ported.conf"), rhel)) == ""


def test_a_plugin_may_refuse_a_hint_in_its_own_words():
    with pytest.raises(InvalidRequest, match="give the hint rack only once"):
        decide(policy(filters=["rack"]), request(hints={"rack": ["r1", "r2"]}))


@pytest.mark.parametrize("driver", ["filter_scheduler", "random_scheduler", "best_fit"])
@pytest.mark.parametrize(("rules", "most"), [({}, 1), ({"max_server_per_host": 2}, 2)])
def test_anti_affinity_holds_with_no_filter_enabled(driver, rules, most):
    bare, group = policy(filters=[], driver=driver), {"policy": "anti-affinity", "rules": rules}
    assert Counter(chosen(decide(bare, request(count=4 * most, group=group)))) == dict.fromkeys("abcd", most)
    assert "anti-affinity" in str(decide(bare, request(count=4 * most + 1, group=group)).failure)


def test_affinity_fails_where_soft_affinity_spills_over():
    assert decide(policy(), request(count=17, group={"policy": "affinity"})).failure
    strong = policy(filter_scheduler={"soft_affinity_weight_multiplier": 10})
    assert chosen(decide(strong, request(count=17, group={"policy": "soft-affinity"}))) == "a" * 16 + "b"


@pytest.mark.parametrize(
    ("fields", "hosts"),
    [
        ({"availability_zone": "west"}, "c"),
        ({"availability_zone": ":d"}, "d"),
        ({"availability_zone": "west:d:d.example.org"}, "d"),
        ({"availability_zone": "west:d:c.example.org"}, ""),
        ({"availability_zone": "east:d"}, ""),
        ({"availability_zone": ":nowhere"}, ""),
        ({"availability_zone": ":d", "count": 2, "group": {"policy": "anti-affinity"}}, ""),
        ({"availability_zone": ":d", "count": 9}, ""),
        ({"availability_zone": ":d", "ignore_hosts": ["d"]}, ""),
        ({"destination": {"host": "d"}}, "d"),
        ({"destination": {"node": "c.example.org"}}, "c"),
        ({"destination": {"host": "d"}, "count": 2, "group": {"policy": "anti-affinity"}}, ""),
    ],
    ids=str,
)
def test_naming_a_place(fields, hosts):
    assert chosen(decide(policy(), request(**fields))) == hosts
