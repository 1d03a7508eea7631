"""The hint `query`, which a tenant writes."""

import json

import pytest

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.model.errors import InvalidRequest
from tests.rules.deciding import call_of, decision_of, fleet_of, policy_of, primaries_of, weights_of

HOSTS = {
    "a": {"inventory": {"MEMORY_MB": 2048}, "stats": {"rack": "1"}, "metrics": {"cpu.percent": 5}},
    "b": {"inventory": {"MEMORY_MB": 4096}, "stats": {"rack": "2"}, "cpu_info": {"vendor": "AMD"}},
    "c": {"inventory": {"MEMORY_MB": 8192}, "host_ip": "192.0.2.1"},
}


def hints(query):
    return {"query": [query if isinstance(query, str) else json.dumps(query)]}


def decided(query, count=1):
    return decision_of(HOSTS, {"hints": hints(query), "count": count}, filters=["JsonFilter"])


def nested(depth):
    return '["and",' * (depth - 1) + '["=",1,1]' + "]" * (depth - 1)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ([], "abc"),
        ([">=", "$free_ram_mb", 4096], "bc"),
        (["<", 3000, "$free_ram_mb", 5000], "bc"),
        (["in", "$free_ram_mb", 2048, 8192.0], "ac"),
        (["in", "$host", "a", "c", "z"], "ac"),
        (["=", "2", "$stats.rack"], "b"),
        (["=", "$stats.rack", 2], ""),
        (["=", "$cpu_info.vendor", "AMD"], "b"),
        (["<", "$metrics.cpu.percent", 50], "a"),
        (["not", ["=", "$host", "a"]], "bc"),
        (["or", ["=", "$host", "a"], ["and", [">", "$free_ram_mb", 5000], True]], "ac"),
        pytest.param(["in", "$stats.rack", "1", "1"], "ac", id="a missing value drops out"),
        pytest.param([">", "$host", 5], "", id="text is not ordered with numbers"),
        pytest.param(["=", "$host_ip", "192.0.2.1"], "", id="an address equals no text"),
        pytest.param(["or", "$host.__class__"], "", id="a path reads only data"),
        pytest.param(nested(32), "abc", id="deepest"),
        pytest.param("[]".ljust(64 * 1024), "abc", id="longest"),
    ],
)
def test_which_hosts_match(query, expected):
    assert weights_of(decided(query)).keys() == set(expected)


@pytest.mark.parametrize(
    ("query", "problem"),
    [
        ('[">=", 1', "is not valid JSON"),
        ('{"a": 1}', "must be a list"),
        (["xor", 1], "has the operator 'xor'"),
        ([["="], 1], "has the operator"),
        (["=", {"a": 1}, 1], "holds a mapping"),
        (["=", "$free_ram", 1], "not a host attribute; did you mean free_ram_mb"),
        (["or", True, "$__class__"], "not a host attribute"),
        (["or", "$instances"], "not a host attribute"),
        pytest.param(nested(33), "nested more than 32 deep", id="too deep"),
        pytest.param("[" * 60_000, "nested more than 32 deep", id="too deep to parse"),
        pytest.param("[]".ljust(64 * 1024 + 1), "longer than 64 KiB", id="too long"),
        pytest.param(f'["or", "{"é" * 40_000}"]', "longer than 64 KiB", id="too long in bytes"),
    ],
)
def test_a_bad_query_is_refused_with_its_fault(query, problem):
    with pytest.raises(InvalidRequest, match=f"the hint query .*{problem}"):
        decided(query)


def test_two_queries_are_refused():
    with pytest.raises(InvalidRequest, match="must be one JSON text"):
        decision_of(HOSTS, {"hints": {"query": ["[]", "[]"]}}, filters=["JsonFilter"])


def test_later_instances_are_judged_on_what_earlier_ones_left():
    query = ["and", ["in", "$host", "a", "b"], ["=", "$num_instances", 0]]
    assert primaries_of(decided(query, 2)) == ["a", "b"]
    assert decided(query, 3).failure


@pytest.fixture(scope="module")
def large_fleet():
    return fleet_of({f"h{number}": {} for number in range(2000)})


def test_a_long_list_of_hosts_is_served_for_a_whole_batch(large_fleet):
    query = ["or", *(["=", "$host", f"h{number}"] for number in range(1000, 3000))]
    decision = explain(policy_of(["JsonFilter"]), large_fleet, call_of(hints=hints(query), count=100))
    assert (len(decision.explanation.passed), len(decision.selections)) == (1000, 100)


@pytest.mark.parametrize("part", ['["<", "$host", "h{}"]', '"$host.{}"'])
def test_a_query_that_takes_too_much_work_is_refused(large_fleet, part):
    query = f'["or", {", ".join(map(part.format, range(2000)))}]'
    with pytest.raises(InvalidRequest, match="takes too much work"):
        explain(policy_of(["JsonFilter"]), large_fleet, call_of(hints=hints(query)))
