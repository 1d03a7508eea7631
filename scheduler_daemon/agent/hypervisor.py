"""Only this module and `node_devices` need the extra `libvirt`. The connection is read-only."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import libvirt

from scheduler_daemon.agent.domain_xml import Domain, parse_domain
from scheduler_daemon.agent.host_xml import cpu_features, parse_capabilities
from scheduler_daemon.agent.hypervisor_state import HypervisorState
from scheduler_daemon.agent.node_devices import UNREADABLE, NodeDevices
from scheduler_daemon.model.errors import SchedulerUnavailable
from scheduler_daemon.model.text import mask_passwords

_KEEPALIVE_SECONDS, _KEEPALIVE_TRIES = 5, 3


@cache
def _start_event_loop() -> None:
    """libvirt has one for the whole process, which must exist before any connection."""

    def run() -> None:
        while True:
            libvirt.virEventRunDefaultImpl()

    libvirt.registerErrorHandler(lambda *_: None, None)  # or it prints each error as well as raising it
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=run, name="libvirt-events", daemon=True).start()


class Hypervisor:
    def __init__(self, uri: str, cpu_models: Sequence[str], *, files_only: bool) -> None:
        """With `files_only`, disks on block devices and on the network take none of the node's room."""
        self._uri, self._cpu_models, self._files_only = uri, cpu_models, files_only
        self._connection: Any = None
        self._subscription: int | None = None
        self._event = threading.Event()
        _start_event_loop()

    @property
    def has_news(self) -> bool:
        return self._connection is None or self._event.is_set()

    def read_state(self) -> HypervisorState:
        """Read the hypervisor, connecting if need be. This raises rather than return too few domains."""
        self._event.clear()
        try:
            if self._connection is None:
                self._connect()
            return self._read_state()
        except UNREADABLE as error:
            self.close()
            raise SchedulerUnavailable(
                mask_passwords(f"Cannot read libvirt at {self._uri}: {error}")
            ) from None

    def close(self) -> None:
        connection, self._connection = self._connection, None
        subscription, self._subscription = self._subscription, None
        if connection is None:
            return
        if subscription is not None:
            with suppress(libvirt.libvirtError):
                connection.domainEventDeregisterAny(subscription)
        for step in (connection.unregisterCloseCallback, connection.close):
            with suppress(libvirt.libvirtError):
                step()

    def _connect(self) -> None:
        def note(*_: object) -> None:
            self._event.set()

        self._connection = connection = libvirt.openReadOnly(self._uri)
        # A driver may lack any of these. The state at each heartbeat then finds the change.
        with suppress(libvirt.libvirtError):
            self._subscription = connection.domainEventRegisterAny(
                None, libvirt.VIR_DOMAIN_EVENT_ID_LIFECYCLE, note, None
            )
        with suppress(libvirt.libvirtError):
            connection.registerCloseCallback(note, None)
        with suppress(libvirt.libvirtError):
            connection.setKeepAlive(_KEEPALIVE_SECONDS, _KEEPALIVE_TRIES)

    def _read_state(self) -> HypervisorState:
        connection = self._connection
        domains: dict[str, Domain] = {}
        unreadable: dict[str, Domain | None] = {}
        problems, devices = [], NodeDevices(connection)
        for handle in connection.listAllDomains():
            uuid = handle.UUIDString()
            try:
                domains[uuid] = _read_domain(handle, devices, self._files_only)
            except UNREADABLE as error:
                if (
                    isinstance(error, libvirt.libvirtError)
                    and error.get_error_code() == libvirt.VIR_ERR_NO_DOMAIN
                ):
                    continue  # deleted since it was listed
                problems.append(f"Cannot read the domain {uuid}, so it keeps its room: {error}")
                unreadable[uuid] = _bare_size(handle)
        # These come last, so that a connection lost among the domains fails the whole state.
        _, memory_mb, cpu_count, *_ = connection.getInfo()
        capabilities = parse_capabilities(connection.getCapabilities(), cpu_count, self._expand_cpu)
        return HypervisorState(
            capabilities,
            memory_mb,
            connection.getType(),
            connection.getVersion(),
            domains,
            unreadable,
            problems,
            frozenset(self._model_features(capabilities.cpu_info.get("arch", ""))),
        )

    def _model_features(self, arch: str) -> Iterator[str]:
        names = {}
        if self._cpu_models:
            # Nova accepts a model's name in upper or lower case, and libvirt does not.
            with suppress(libvirt.libvirtError):
                names = {name.lower(): name for name in self._connection.getCPUModelNames(arch)}
        for model in self._cpu_models:
            cpu = Element("cpu")
            SubElement(cpu, "arch").text = arch
            SubElement(cpu, "model").text = names.get(model.lower(), model)
            yield from cpu_features(fromstring(self._expand_cpu(tostring(cpu, "unicode"))))

    def _expand_cpu(self, xml: str) -> str:
        try:
            return str(self._connection.baselineCPU([xml], libvirt.VIR_CONNECT_BASELINE_CPU_EXPAND_FEATURES))
        except libvirt.libvirtError:  # not every architecture can
            return xml


def _read_domain(handle: Any, devices: NodeDevices, files_only: bool) -> Domain:
    domain = parse_domain(handle.XMLDesc())
    disks = [disk for disk in domain.disks if disk.is_file or not files_only]
    if domain.flavor.disk_gb is None:  # asking can wait on a busy guest, so it is the second choice
        for index, disk in enumerate(disks):
            with suppress(libvirt.libvirtError):
                disks[index] = replace(disk, size=handle.blockInfo(disk.target)[0])
    return replace(domain, disks=disks, devices=list(map(devices.find, domain.device_sources)))


def _bare_size(handle: Any) -> Domain | None:
    try:
        _, memory_kib, _, vcpus, _ = handle.info()
    except libvirt.libvirtError:
        return None
    return Domain(-(-memory_kib // 1024), [frozenset()] * vcpus)
