from collections.abc import Mapping

from scheduler_daemon.fit.devices import Devices, DeviceStock
from scheduler_daemon.fit.guest import Guest
from scheduler_daemon.fit.host_cell import HostCell

_DEAD_ENDS_BEFORE_PRUNING = 16  # looking ahead costs more than it saves on a small node
_MOST_DEAD_ENDS = 1024  # every set of ten cells


class CellSearch:
    """This finds the first assignment in the order of `cells`, and tries no set of cells twice."""

    def __init__(
        self,
        guest: Guest,
        cells: list[HostCell],
        used: Mapping[str, int],
        ratios: tuple[float, float],
        stock: DeviceStock | None,
    ) -> None:
        self.guest = guest
        self.cells = cells
        self.used = used
        self.ratios = ratios
        self.stock = stock
        self.page_sizes = [cell.page_size for cell in guest.cells]
        self.chosen: list[HostCell] = []
        self.devices = Devices({})
        self.networks = _cells_by_network(guest, cells) if guest.physnets or guest.tunneled else []
        self._verdicts: dict[tuple[int, HostCell], bool] = {}
        self._dead_ends: set[frozenset[HostCell]] = set()

    @property
    def gave_up(self) -> bool:
        return len(self._dead_ends) > _MOST_DEAD_ENDS

    def run(self) -> bool:
        """Extend `chosen` to every cell of the guest, or leave it as it was."""
        chosen, dead_ends = self.chosen, self._dead_ends
        index = len(chosen)
        if index == len(self.page_sizes):
            return self._is_near_enough()
        for cell in self.cells:
            if len(dead_ends) > _MOST_DEAD_ENDS:
                return False
            if cell in chosen or not self.fits(index, cell):
                continue
            chosen.append(cell)
            if not dead_ends or frozenset(chosen) not in dead_ends:
                if (len(dead_ends) < _DEAD_ENDS_BEFORE_PRUNING or self._has_hope()) and self.run():
                    return True
                dead_ends.add(frozenset(chosen))
            chosen.pop()
        return False

    def fits(self, index: int, cell: HostCell) -> bool:
        if (verdict := self._verdicts.get((index, cell))) is None:
            guest, verdict = self.guest.cells[index], True
            if wanted := self.page_sizes[index]:
                size = cell.page_size_for(wanted, guest.memory_mb, self.used)
                # The first cell with such pages settles what large or any means. Nova's hosts do the same,
                # and would refuse an instance that fits only with another size.
                self.page_sizes[index], verdict = size or wanted, size is not None
            verdict = self._verdicts[index, cell] = verdict and cell.has_room(guest, self.used, *self.ratios)
        return verdict

    def can_match(self) -> bool:
        """Return whether each remaining guest cell can have a cell of its own, networks and devices aside."""
        return self._can_match(self._options())

    def _is_near_enough(self) -> bool:
        for cells in self.networks:
            if cells.isdisjoint(self.chosen):
                return False
        if self.stock:
            taken = self.stock.take([cell.id for cell in self.chosen])
            if not isinstance(taken, Devices):
                return False
            self.devices = taken
        return True

    def _options(self) -> list[list[HostCell]]:
        others = [cell for cell in self.cells if cell not in self.chosen]
        left = range(len(self.chosen), len(self.page_sizes))
        return [[cell for cell in others if self.fits(index, cell)] for index in left]

    def _has_hope(self) -> bool:
        options = self._options()
        usable = {cell for cells in options for cell in cells}
        needed, counted = 0, set[HostCell]()  # networks with no cell in common need a cell each
        for cells in self.networks:
            if cells.isdisjoint(self.chosen):
                if cells.isdisjoint(usable):
                    return False
                if cells.isdisjoint(counted):
                    needed += 1
                    counted |= cells
        if needed > len(options):
            return False
        if needed == len(options):
            usable &= counted
        ids = [cell.id for cell in self.chosen], [cell.id for cell in usable]
        return (not self.stock or self.stock.within_reach(*ids, len(options))) and self._can_match(options)

    @staticmethod
    def _can_match(options: list[list[HostCell]]) -> bool:
        holders: dict[HostCell, int] = {}

        def seat(index: int, tried: set[HostCell]) -> bool:
            for cell in sorted(options[index], key=holders.__contains__):
                if cell not in tried:
                    tried.add(cell)
                    if cell not in holders or seat(holders[cell], tried):
                        holders[cell] = index
                        return True
            return False

        return all(seat(index, set()) for index in range(len(options)))


def _cells_by_network(guest: Guest, cells: list[HostCell]) -> list[set[HostCell]]:
    """The instance needs one cell from each set. A network that no cell claims is near them all."""
    near = [{cell for cell in cells if name in cell.layout.physnets} for name in sorted(guest.physnets)]
    if guest.tunneled:
        near.append({cell for cell in cells if cell.layout.tunneled})
    return sorted(filter(None, near), key=len)
