"""The directory in which whatever runs the machines lists them, one small file for each."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from scheduler_daemon.formats.documents import read_document
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.text import printable

LOG = logging.getLogger(__name__)

_SUFFIXES = (".json", ".yaml", ".yml")


class InstanceFiles:
    """A file that cannot be read keeps its last good meaning, so a slip never frees what a machine holds."""

    def __init__(
        self, directory: str, last_reported: Iterable[Instance] = (), *, sizes_optional: bool = False
    ) -> None:
        self._defaults: dict[str, object] = {"resources": {}} if sizes_optional else {}
        self._directory = Path(directory)
        self._last_reported = {instance.uuid: instance for instance in last_reported}
        self._stamps: dict[str, tuple[int, ...]] | None = None
        self._by_file: dict[str, Instance] = {}

    @property
    def instances(self) -> list[Instance]:
        return list({instance.uuid: instance for _, instance in sorted(self._by_file.items())}.values())

    def refresh(self) -> bool:
        """Read the files that have changed, and say whether any had."""
        stamps, before = self._list(), self._stamps
        for name in self._by_file.keys() - stamps.keys():
            del self._by_file[name]
        for name, stamp in stamps.items():
            if stamp != (before or {}).get(name):
                self._read(self._directory / name)
        self._stamps = stamps
        return stamps != before

    def _list(self) -> dict[str, tuple[int, ...]]:
        stamps: dict[str, tuple[int, ...]] = {}
        try:
            with os.scandir(self._directory) as entries:
                for entry in entries:
                    if entry.name.lower().endswith(_SUFFIXES) and not entry.name.startswith("."):
                        with suppress(FileNotFoundError):
                            status = entry.stat()
                            stamps[entry.name] = (status.st_ino, status.st_size, status.st_ctime_ns)
        except OSError as error:
            raise InvalidInput(f"[agent] instances_dir: {self._directory}: {error.strerror}") from None
        return stamps

    def _read(self, path: Path) -> None:
        try:
            document = read_document(path)
            if isinstance(document.data, dict):
                document = replace(document, data={"uuid": path.stem, **self._defaults, **document.data})
            self._by_file[path.name] = document.parse(Instance)
        except InvalidInput as error:
            if earlier := self._by_file.get(path.name) or self._last_reported.get(path.stem.lower()):
                self._by_file[path.name] = earlier
            LOG.error(
                "%s; %s", printable(str(error)), "keeping what it said before" if earlier else "not reported"
            )
