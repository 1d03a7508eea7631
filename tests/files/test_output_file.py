import os
import resource
import stat
from contextlib import contextmanager

import pytest

from scheduler_daemon.api import InvalidInput
from scheduler_daemon.formats.output_file import replace_file


@pytest.fixture
def backup(tmp_path):
    (path := tmp_path / "backup.json").write_bytes(b"good")
    return path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextmanager
def file_size_limit(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["new", "n" * 255], ids=["short", "longest"])
def test_a_new_file_is_private(tmp_path, name):
    replace_file(path := tmp_path / name, b"data")
    assert (path.read_bytes(), mode_of(path), list(tmp_path.iterdir())) == (b"data", 0o600, [path])


@pytest.mark.parametrize("mode", [0o400, 0o600, 0o664], ids=oct)
def test_a_file_keeps_its_mode_and_owner_but_not_its_time(backup, mode):
    owner = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(backup, *owner)
    os.utime(backup, (0, 0))
    backup.chmod(mode)
    replace_file(backup, b"better")
    status = backup.stat()
    assert (backup.read_bytes(), mode_of(backup), (status.st_uid, status.st_gid)) == (b"better", mode, owner)
    assert status.st_mtime > 0


@pytest.mark.parametrize("target", ["backup.json", "absent.json"])
def test_a_symbolic_link_is_followed(backup, tmp_path, target):
    (link := tmp_path / "latest").symlink_to(target)
    replace_file(link, b"better")
    assert (link.is_symlink(), (tmp_path / target).read_bytes()) == (True, b"better")


def test_a_write_that_is_cut_short_leaves_the_old_file_and_nothing_else(backup, tmp_path):
    with pytest.raises(InvalidInput, match=r"backup\.json: File too large"), file_size_limit(1000):
        replace_file(backup, b"x" * 1001)
    assert (backup.read_bytes(), list(tmp_path.iterdir())) == (b"good", [backup])


def test_a_pipe_is_written_to(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        replace_file(pipe, b"data")
        assert (reader.read(), pipe.is_fifo()) == (b"data", True)


def test_an_open_descriptor_is_written_to_even_if_it_is_a_regular_file(backup, tmp_path):
    with backup.open("ab") as redirected:
        (stdout := tmp_path / "stdout").symlink_to(f"/dev/fd/{redirected.fileno()}")
        replace_file(stdout, b" and more")
    assert backup.read_bytes() == b"good and more"


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent/file", "No such file"), (".", "Is a directory"), ("loop", "Too many levels")],
)
def test_an_error_names_the_file_and_the_cause(tmp_path, name, cause):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InvalidInput, match=f"Cannot write {tmp_path / name}: {cause}"):
        replace_file(tmp_path / name, b"data")
