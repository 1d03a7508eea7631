import re
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from typing import Any
from xml.etree.ElementTree import ParseError

import libvirt

from scheduler_daemon.agent.device_xml import Device, DeviceSource, parse_device, parse_parent

UNREADABLE = (libvirt.libvirtError, ParseError, ValueError, LookupError)

_TYPES = {"pci": "", "net": "type-VF", "vdpa": "vdpa"}


class NodeDevices:
    """This looks up libvirt's node devices for one reading of the host, each at most once."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._at = cache(self._look_up)

    def find(self, source: DeviceSource) -> Device:
        address = source.name if source.kind == "pci" else self._addresses.get(source)
        if not address or not (found := self._at(address)):
            return Device(dev_type=_TYPES[source.kind], address=address or "")
        device, addresses = found
        return replace(
            device,
            dev_type="vdpa" if source.kind == "vdpa" else device.dev_type,
            related=tuple(each for each, _ in filter(None, map(self._at, addresses))),
        )

    def _look_up(self, address: str) -> tuple[Device, list[str]] | None:
        try:
            device = self._connection.nodeDeviceLookupByName("pci_" + re.sub("[:.]", "_", address))
            return parse_device(device.XMLDesc(), address)
        except UNREADABLE:
            return None

    @cached_property
    def _addresses(self) -> dict[DeviceSource, str]:
        found = {}
        for kind in ("NET", "VDPA"):
            with suppress(libvirt.libvirtError, AttributeError):  # an old binding may lack the flag
                flag = getattr(libvirt, f"VIR_CONNECT_LIST_NODE_DEVICES_CAP_{kind}")
                for device in self._connection.listAllDevices(flag):
                    with suppress(*UNREADABLE):
                        found.update(parse_parent(device.XMLDesc()))
        return found
