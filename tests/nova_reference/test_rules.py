"""Nova's filters and weighers beside ours, on generated hosts and requests."""

import itertools
import json
from contextlib import nullcontext
from random import Random

import pytest
from nova import context, objects
from nova.scheduler import filters, weights
from nova.scheduler.filters import extra_specs_ops

from scheduler_daemon.cli.explain import explain
from scheduler_daemon.engine import catalog
from scheduler_daemon.fit.operators import satisfies
from tests.nova_reference import generated
from tests.nova_reference.nova_side import configured, our_call, request_spec
from tests.rules.deciding import policy_of, weights_of

FILTERS = {kind.__name__: kind for kind in filters.all_filters()}
WEIGHERS = {kind.__name__: kind for kind in weights.all_weighers()}
# These need Nova's services, or have nothing to compare.
NOT_COMPARED = {"ComputeFilter", "AllHostsFilter", "NUMATopologyFilter", "PciPassthroughFilter"}
ROUNDS = {"JsonFilter": 1000, "ComputeCapabilitiesFilter": 500, "AggregateInstanceExtraSpecsFilter": 200}


@pytest.fixture(scope="module")
def fleets():
    with configured():
        return [generated.both_fleets(Random(seed)) for seed in range(8)]


def metrics_options(random):
    ratios = generated.some(random, dict.fromkeys(generated.METRICS, (-1.0, 0, 0.5)), 2)
    return {
        "weight_setting": [f"{name}={ratio}" for name, ratio in ratios.items()],
        "weight_multiplier": random.choice([-1.0, 0.0, 2.0]),
        "weight_of_unavailable": random.choice([-10000.0, 10.0]),
        "required": False,
    }


def filter_options(random):
    choices = {
        "max_io_ops_per_host": [0, 3],
        "max_instances_per_host": [1, 3],
        "image_properties_default_architecture": ["x86_64", "aarch64"],
        "isolated_hosts": [["h1", "h2"], ["H3"]],
        "isolated_images": [generated.IMAGES[:1]],
        "restrict_isolated_hosts_to_isolated_images": [False],
        "aggregate_image_properties_isolation_namespace": ["os", "hw"],
        "aggregate_image_properties_isolation_separator": ["_"],
    }
    return generated.some(random, choices, len(choices))


def test_we_have_each_of_novas_rules():
    assert FILTERS.keys() <= catalog.FILTERS.keys()
    assert WEIGHERS.keys() == {kind.__name__ for kind in catalog.DEFAULT_WEIGHERS}


@pytest.mark.parametrize("name", sorted(FILTERS.keys() - NOT_COMPARED))
def test_a_filter_passes_the_same_hosts(name, fleets):
    random, verdicts = Random(name), set()
    policies = ["affinity", "anti-affinity", "soft-affinity"] if "ServerGroup" in name else []
    for _ in range(ROUNDS.get(name, 80)):
        fleet, options, metrics = random.choice(fleets), filter_options(random), metrics_options(random)
        spec = generated.request(random, fleet, policies)
        with configured(filter_scheduler=options, metrics=metrics):
            rule = FILTERS[name]()
            expected = {host.nodename for host in fleet.novas if rule.host_passes(host, spec)}

        call = our_call(spec)
        policy = policy_of([name], metrics=metrics, **options)
        explanation = explain(policy, fleet.ours, call).explanation

        # Both group filters always hold here, so look only at the verdicts of this one.
        others = {
            each.node for each in explanation.rejected if name not in (each.rejected_by, *each.also_fails)
        }
        assert {each.node for each in explanation.passed} | others == expected, (call.spec, options)
        verdicts |= {host.nodename in expected for host in fleet.novas}
    assert verdicts == {True, False}
    assert catalog.FILTERS[name].RUN_ON_REBUILD == FILTERS[name].RUN_ON_REBUILD


@pytest.fixture
def instances_in_memory(monkeypatch):
    """Nova's ImagePropertiesWeigher would fetch what the hosts here already hold."""
    monkeypatch.setattr(objects.CellMapping, "get_by_uuid", lambda *_: None)
    monkeypatch.setattr(context, "target_cell", lambda admin, _: nullcontext(admin))
    monkeypatch.setattr(objects.InstanceList, "fill_metadata", lambda _: None)


@pytest.mark.usefixtures("instances_in_memory")
@pytest.mark.parametrize("name", sorted(WEIGHERS))
def test_a_weigher_gives_the_same_weights(name, fleets):
    random, seen = Random(name), set()
    for _ in range(50):
        fleet, metrics = random.choice(fleets), metrics_options(random)
        options = {option: random.choice([0.0, 1.0, 2.5]) for option in generated.MULTIPLIERS}
        options["image_props_weight_setting"] = random.choice([[], ["os_distro=-2"], ["hw_boot_menu=3"]])
        spec = generated.request(random, fleet, ["soft-affinity", "soft-anti-affinity"])
        with configured(filter_scheduler=options, metrics=metrics):
            weighed = weights.HostWeightHandler.get_weighed_objects(
                weights.HostWeightHandler, [WEIGHERS[name]()], fleet.novas, spec
            )
        expected = {each.obj.nodename: each.weight for each in weighed}

        decision = explain(policy_of([], [name], metrics=metrics, **options), fleet.ours, our_call(spec))

        assert weights_of(decision) == pytest.approx(expected), (options, metrics)
        seen |= {*expected.values()}
    assert len(seen) > 2


def test_the_address_size_of_an_image_is_compared_as_in_nova():
    """Apart from the rest, since Nova can check it only where `cpu_info` is a mapping and not text."""
    fleet = generated.both_fleets(Random(1))
    for host in fleet.novas:
        host.cpu_info = json.loads(host.cpu_info)
    for bits, platform in itertools.product([0, 39, 40, 47, 5000], [{}, {"hw_vm_mode": "hvm"}]):
        spec = request_spec(properties={"hw_maxphysaddr_bits": bits, **platform})
        with configured():
            rule = FILTERS["ImagePropertiesFilter"]()
            expected = {host.nodename for host in fleet.novas if rule.host_passes(host, spec)}

        decision = explain(policy_of(["ImagePropertiesFilter"]), fleet.ours, our_call(spec))

        assert weights_of(decision).keys() == expected, (bits, platform)


def test_the_operators_of_extra_specs_agree():
    words = ["", "<or>", "<", ">", "s=", *extra_specs_ops.op_methods]
    operands = ["", "4", "4.0", "10", "a", "a b", "b <or> a", "b c a", "b <or>", " 4 ", "nan"]
    values = ["", "4", "4.0", "10", "-1e3", "a", "ab", "a b", "['a', 'b']", "< 4", "nan"]
    for word, operand, value in itertools.product(words, operands, values):
        requirement = f"{word} {operand}" if word else operand
        try:
            expected = extra_specs_ops.match(value, requirement)
        except (ValueError, IndexError):
            expected = False  # Nova fails the request; we drop the host
        assert satisfies(value, requirement) == expected, (value, requirement)
