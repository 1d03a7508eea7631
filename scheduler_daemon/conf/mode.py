from typing import NamedTuple


class Mode(NamedTuple):
    """These are all the ways in which a decision in a Nova cloud differs from a standalone one."""

    api_prepares_requests: bool  # Nova's API has checked each, and has applied default_schedule_zone
    placement_sets_limits: bool
    resize_holds_both_sizes: bool  # in place, as Placement counts it
    hosts_check_groups: bool  # so a forced host may skip the policy, and an evacuation may not
    keeps_projects: bool  # for quotas, reservations and preemption


NOVA_CLOUD = Mode(
    api_prepares_requests=True,
    placement_sets_limits=True,
    resize_holds_both_sizes=True,
    hosts_check_groups=True,
    keeps_projects=False,
)
STANDALONE = Mode(
    api_prepares_requests=False,
    placement_sets_limits=False,
    resize_holds_both_sizes=False,
    hosts_check_groups=False,
    keeps_projects=True,
)
