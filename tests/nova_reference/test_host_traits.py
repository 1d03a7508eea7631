"""The agent's names for a CPU's features, against those of Nova's libvirt driver."""

from nova.virt.libvirt import utils

from scheduler_daemon.agent.traits import x86_traits


def test_each_feature_gives_novas_traits():
    novas = {
        name: {each} if isinstance(each, str) else {*each} for name, each in utils.CPU_TRAITS_MAPPING.items()
    }
    assert {name: set(x86_traits(name)) for name in novas} == novas
