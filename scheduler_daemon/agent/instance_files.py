"""Whatever runs the machines lists them in a directory, one small file for each."""

import fcntl
import os
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from oslo_utils.uuidutils import is_uuid_like

from scheduler_daemon.formats.documents import Document, read_document
from scheduler_daemon.formats.typed import untyped
from scheduler_daemon.model.errors import InvalidInput
from scheduler_daemon.model.node import Instance
from scheduler_daemon.model.text import first_few

_SUFFIXES = (".json", ".yaml", ".yml")
_COMPLETE = ".complete"
_LARGEST_FILE = 1 << 20
_FS_IOC_GETVERSION = 0x80087601


class _Stamp(NamedTuple):
    is_regular: bool = False
    inode: int = 0
    size: int = 0
    changed_at: int = 0  # in nanoseconds


class _File(NamedTuple):
    stamp: _Stamp
    instance: Instance | None
    problem: str = ""
    names_an_instance: bool = False


class InstanceFiles:
    """An instance is gone only when its file is seen to be removed. Until then it keeps what it last held.

    `expected` are the instances that had files at the last look, and `times` says when those changed.
    """

    def __init__(
        self, directory: str, expected: Iterable[Instance], times: Mapping[str, int], *, sizes_optional: bool
    ) -> None:
        self.directory = Path(directory)
        self.unseen = {instance.uuid: instance for instance in expected}
        self._earlier_times: Mapping[str, int] | None = times
        self._sizes_optional = sizes_optional
        self._files: dict[str, _File] = {}
        self._identity: object = None  # of the directory, which an unmount changes
        self._marked_at = times.get(_COMPLETE, 0)  # a marker counts once, so an old one hides no later loss

    @property
    def instances(self) -> list[Instance]:
        found = {
            file.instance.uuid: file.instance for _, file in sorted(self._files.items()) if file.instance
        }
        return list((self.unseen | found).values())

    @property
    def times(self) -> dict[str, int]:
        found = {file.instance.uuid: file.stamp.changed_at for file in self._files.values() if file.instance}
        return (
            dict.fromkeys(self.unseen, 0) | found | ({_COMPLETE: self._marked_at} if self._marked_at else {})
        )

    @property
    def has_unknown_use(self) -> bool:
        """Return whether some instance has a file from which its size has never been read."""
        return not self._sizes_optional and any(
            file.names_an_instance and not file.instance for file in self._files.values()
        )

    @property
    def problems(self) -> list[str]:
        problems = [file.problem for _, file in sorted(self._files.items()) if file.problem]
        if self.has_unknown_use:
            problems.append("The node takes no instances until the size of each of its own can be read")
        if self.unseen:
            problems.append(
                f"{self.directory} lacks the files of {first_few(sorted(self.unseen))}, which keep their"
                f" room. If they are gone, run: touch {self.directory / _COMPLETE}"
            )
        return problems

    def refresh(self) -> bool:
        """Read the files that have changed, and return whether anything has."""
        before = dict(self._files), set(self.unseen)
        try:
            identity, stamps, marked_at = _list(self.directory)
        except OSError as error:
            self._lose_sight()
            raise InvalidInput(f"[agent] instances_dir: {self.directory}: {error.strerror}") from None
        if identity != self._identity:
            self._lose_sight()
        self._identity = identity
        self._files = {
            name: known
            if (known := self._files.get(name)) and known.stamp == stamp
            else self._read(name, stamp)
            for name, stamp in stamps.items()
        }
        for file in self._files.values():
            if file.instance:
                self.unseen.pop(file.instance.uuid, None)
        is_complete = marked_at not in (0, self._marked_at) or self._has_outlasted_the_last_agent()
        if is_complete and not self._has_a_nameless_file():
            self.unseen, self._marked_at = {}, marked_at
        self._earlier_times = None
        return (self._files, set(self.unseen)) != before

    def _lose_sight(self) -> None:
        self.unseen, self._files = {each.uuid: each for each in self.instances}, {}

    def _has_outlasted_the_last_agent(self) -> bool:
        """An untouched file shows that the directory is not being refilled, so missing ones were removed."""
        earlier = self._earlier_times or {}
        return any(
            file.instance and file.stamp.changed_at == earlier.get(file.instance.uuid)
            for file in self._files.values()
        )

    def _has_a_nameless_file(self) -> bool:
        """A file that names no instance may be that of one which seems to be missing."""
        return any(file.stamp.is_regular and not file.instance for file in self._files.values())

    def _read(self, name: str, stamp: _Stamp) -> _File:
        path, document = self.directory / name, None
        try:
            if not stamp.is_regular or stamp.size > _LARGEST_FILE:
                raise InvalidInput(f"{path}: expected a regular file of at most 1 MiB")
            document = read_document(path)
            if isinstance(document.data, dict):
                defaults: dict[str, object] = {"resources": {}} if self._sizes_optional else {}
                document = replace(document, data={"uuid": path.stem, **defaults, **document.data})
            return _File(stamp, document.parse(Instance))
        except InvalidInput as error:
            if document and (instance := _valid_part(document)):
                return _File(stamp, instance, f"{error}; the rest of the file counts")
            earlier = (name in self._files and self._files[name].instance) or self.unseen.get(
                path.stem.lower()
            )
            problem = f"{error}; {'keeping what it said before' if earlier else 'not reported'}"
            data = document.data if document and isinstance(document.data, dict) else {"uuid": path.stem}
            is_file = stamp.is_regular or path.is_symlink()
            return _File(stamp, earlier, problem, is_file and is_uuid_like(untyped(data["uuid"])))


def _list(directory: Path) -> tuple[object, dict[str, _Stamp], int]:
    """Return the directory's identity, its instance files, and when it was marked complete, or 0."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        own, stamps, entries = os.fstat(descriptor), {}, list(os.scandir(descriptor))
        generation, marked_at = b"", 0
        with suppress(OSError):  # it tells a new directory from a deleted one whose inode it was given
            generation = fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8))
        with suppress(OSError):
            marked_at = os.stat(_COMPLETE, dir_fd=descriptor).st_ctime_ns
        for entry in entries:
            if entry.name.lower().endswith(_SUFFIXES) and not entry.name.startswith("."):
                try:
                    status = entry.stat()
                    is_regular = stat.S_ISREG(status.st_mode)
                    stamps[entry.name] = _Stamp(is_regular, status.st_ino, status.st_size, status.st_ctime_ns)
                except OSError as error:
                    if entry.is_symlink() or not isinstance(error, FileNotFoundError):
                        stamps[entry.name] = _Stamp()  # it is there, though what it leads to is not
    finally:
        os.close(descriptor)
    return (own.st_dev, own.st_ino, generation), stamps, marked_at


def _valid_part(document: Document) -> Instance | None:
    """Return the instance with every key that is valid, if its UUID and its resources are."""
    if not isinstance(data := document.data, dict):
        return None
    instance, kept = None, {key: data.get(key) for key in ("uuid", "resources")}
    for key in Instance.__struct_fields__:
        with suppress(InvalidInput):
            instance = replace(document, data=kept | {key: data.get(key)}, text="").parse(Instance)
            kept[key] = data.get(key)
    return instance if instance and instance.resources else None
