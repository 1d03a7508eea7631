import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

from scheduler_daemon.agent.domain_xml import Domain
from scheduler_daemon.conf.config import Config
from scheduler_daemon.model.errors import InvalidInput

_GB = 1 << 30


class DiskSize(NamedTuple):
    total_gb: int
    free_gb: int | None


class Disk:
    def __init__(self, config: Config) -> None:
        agent = config.settings.agent
        self._path = Path(agent.disk_path or _novas_instances_path(config) or agent.instances_dir)
        self._mount: Path | None = None

    def measure(self, domains: Iterable[Domain]) -> DiskSize:
        """Raise InvalidInput where the figures would be those of the file system under an unmounted disk."""
        if self._mount and not os.path.ismount(self._mount):
            raise InvalidInput(
                f"The disk at {self._mount} is no longer mounted; if that is meant, send SIGHUP"
            )
        try:
            usage, real = psutil.disk_usage(str(self._path)), self._path.resolve()
        except OSError as error:
            raise InvalidInput(f"[agent] disk_path: {self._path}: {error.strerror}") from None
        self._mount = next(each for each in (real, *real.parents) if os.path.ismount(each))
        return DiskSize(usage.total // _GB, (usage.free - sum(map(_growth, domains))) // _GB)


def _growth(domain: Domain) -> int:
    """As in Nova, the bytes that thin disks may yet grow into are not available."""
    files = [disk for disk in domain.disks if disk.path]
    try:
        allocated = sum(Path(disk.path).stat().st_blocks * 512 for disk in files)
    except OSError:
        return 0
    size = (domain.flavor.disk_gb or 0) * _GB or sum(disk.size or 0 for disk in files)
    return max(size - allocated, 0) if files else 0


def _novas_instances_path(config: Config) -> str | None:
    """A nova.conf may come from a machine that is no compute host, so the path counts only if it exists."""
    state, instances = (config.entry("DEFAULT", key) for key in ("state_path", "instances_path"))
    path = (instances.value if instances else "$state_path/instances").replace(
        "$state_path", state.value if state else "/var/lib/nova"
    )
    return path if (state or instances) and os.path.isdir(path) else None  # noqa: PTH112 (it never raises)
