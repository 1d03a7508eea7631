"""A failure to write an output file leaves the old one whole."""

import errno
import os
import secrets
import shutil
import stat
from pathlib import Path

from scheduler_daemon.model.errors import InvalidInput


def replace_file(path: str | Path, data: bytes, *, new_mode: int = 0o600) -> None:
    """Replace a file in one durable step, or raise InvalidInput.

    An existing file keeps its mode and owner, and a new one gets `new_mode`, less the umask. A symbolic link
    is followed. A pipe, a device or an open descriptor such as /dev/stdout is written to directly.
    """
    path = Path(path)
    try:
        old = _status_of(path)
        descriptor = _descriptor_named_by(path) if old else None
        if descriptor is not None:
            with os.fdopen(descriptor, "wb", closefd=False) as stream:
                stream.write(data)
        elif old and not stat.S_ISREG(old.st_mode):
            path.write_bytes(data)
        else:
            _replace(path.resolve(), data, old, new_mode)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}") from None


def _status_of(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _descriptor_named_by(path: Path) -> int | None:
    """Return 1 for /dev/stdout, which may lead to a regular file that the shell is appending to."""
    while path.is_symlink():
        if path.parent.resolve() == Path("/proc/self/fd").resolve():
            return int(path.name)
        path = path.parent / path.readlink()
    return None


def _replace(target: Path, data: bytes, old: os.stat_result | None, new_mode: int) -> None:
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else new_mode)
    try:
        with os.fdopen(descriptor, "wb") as file:
            if old:
                _keep_owner(descriptor, old)
                shutil.copystat(target, draft)  # with its ACL; writing then sets the time
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _sync_directory(target.parent)


def _keep_owner(descriptor: int, old: os.stat_result) -> None:
    new = os.fstat(descriptor)
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.fchown(descriptor, old.st_uid, old.st_gid)
        except PermissionError:
            raise OSError(errno.EPERM, "this user cannot keep its owner and group") from None


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # some network file systems cannot sync a directory
            raise
    finally:
        os.close(descriptor)
