"""A filter and a weigher written for Nova. Porting them changed only the imports from `nova`."""

from oslo_config import cfg

from scheduler_daemon import filters, weights
from scheduler_daemon.filters import nova_helpers as utils

CONF = cfg.CONF
CONF.register_opts(
    [
        cfg.ListOpt("distros", default=["windows"], help="Images of these distros need a licensed host."),
        cfg.FloatOpt("weight_multiplier", default=10.0, help="How hard other images avoid licensed hosts."),
    ],
    group="licensing",
)


class LicenceFilter(filters.BaseHostFilter):
    """Keep an image that needs a licence on the hosts that have one."""

    RUN_ON_REBUILD = True
    run_filter_once_per_request = True

    def host_passes(self, host_state, spec_obj):
        distro = spec_obj.image.properties.get("os_distro")
        if distro not in CONF.licensing.distros:
            return True
        return distro in utils.aggregate_values_from_key(host_state, "licence")


class SpareLicensedWeigher(weights.BaseHostWeigher):
    """Leave licensed hosts to the images that need them."""

    minval = 0
    maxval = 1

    def weight_multiplier(self, host_state):
        return CONF.licensing.weight_multiplier

    def _weigh_object(self, host_state, weight_properties):
        return 0 if utils.aggregate_values_from_key(host_state, "licence") else 1
