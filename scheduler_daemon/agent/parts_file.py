"""An operator states in a file the parts of a node that cannot be probed."""

from msgspec import Struct

from scheduler_daemon.formats.documents import read_document
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.topology import NumaCell, PciPool, Provider, check_parts


class Parts(Struct, frozen=True):
    numa: list[NumaCell] | None = None  # None: as libvirt has it
    pci_pools: list[PciPool] = []
    providers: list[Provider] = []

    def __post_init__(self) -> None:
        check_parts(self.numa or [], self.providers)


def read_parts(path: str) -> Parts:
    try:
        return read_document(path).parse(Parts) if path else Parts()
    except InvalidInput as error:
        raise InvalidInput(f"[agent] parts_file: {error}") from None
