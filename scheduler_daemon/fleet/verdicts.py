"""Verdicts that take a search on each host, kept until that host changes."""

from collections import OrderedDict
from collections.abc import Callable, Hashable

import numpy as np

from scheduler_daemon.fleet.distinct import Column, Mask

_REMEMBERED = 48


class Verdicts:
    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, tuple[Column, Column]] = OrderedDict()

    def of(
        self, key: Hashable, revisions: Column, wanted: Mask, judge: Callable[[list[int]], list[int]]
    ) -> Column:
        """A small number for each wanted row. `key` must hold all else that `judge` depends on."""
        verdicts, judged_at = self._known.pop(key, (np.zeros(0, np.int8), np.zeros(0, np.int64)))
        if (more := len(revisions) - len(verdicts)) != 0:
            verdicts, judged_at = (
                np.pad(each, (0, max(more, 0)))[: len(revisions)] for each in (verdicts, judged_at)
            )
        if rows := ((judged_at != revisions) & wanted).nonzero()[0].tolist():
            verdicts[rows], judged_at[rows] = judge(rows), revisions[rows]
        self._known[key] = verdicts, judged_at
        if len(self._known) > _REMEMBERED:
            self._known.popitem(last=False)
        return verdicts

    def forget(self) -> None:
        self._known.clear()
