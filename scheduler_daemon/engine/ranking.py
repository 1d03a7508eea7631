"""Picking the best few of many scored hosts."""

import numpy as np

from scheduler_daemon.fleet.distinct import Column, Rows


def best(totals: Column, name_order: Rows, count: int) -> Rows:
    """The positions of the `count` highest totals, best first. Of equals, the first by name is best."""
    chosen = np.arange(len(totals))
    if count < len(totals):
        lowest_needed = totals.max() if count == 1 else np.partition(totals, -count)[-count]
        above, tied = np.flatnonzero(totals > lowest_needed), np.flatnonzero(totals == lowest_needed)
        places = count - len(above)
        chosen = np.append(above, tied[np.argpartition(name_order[tied], places - 1)[:places]])
    return chosen[np.lexsort((name_order[chosen], -totals[chosen]))]


def pick(
    totals: Column, name_order: Rows, random: np.random.Generator, subset: int, shuffle_ties: bool
) -> int:
    """The position of one of the `subset` best."""
    if shuffle_ties and len(tied := np.flatnonzero(totals == totals.max())) >= subset:
        return int(tied[random.integers(len(tied))])
    choices = best(totals, name_order, subset)
    return int(choices[random.integers(len(choices)) if subset > 1 else 0])
