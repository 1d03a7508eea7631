"""Input past a limit is refused, by a command that may use only 1 GiB."""

import gzip
import subprocess
import sys
from pathlib import Path

import pytest

from scheduler_daemon import api
from scheduler_daemon.formats.typed import FieldError
from scheduler_daemon.formats.wire_requests import parse_select_call, spec_object
from tests.builders import spec
from tests.stalls import inputs

HOST = "{host: 'h{n}', count: %d, inventory: {VCPU: 8, MEMORY_MB: 8192}, stats: {note: %s}}"


def capped(*arguments):
    command = ["prlimit", f"--as={2**30}", Path(sys.executable).with_name("schedctl"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (f"hosts: [{HOST % (1, 'x')}]", 0, ""),
        (f"hosts: [{HOST % (900_000, 'x' * 4000)}]", 2, "`count` expands to more than"),
        (inputs.alias_bomb(), 2, "aliases expand to more than"),
    ],
    ids=["one host", "count", "aliases"],
)
def test_a_fleet_file(tmp_path, text, status, message):
    (tmp_path / "fleet.yaml").write_text(text)
    result = capped("capacity", "--fleet", tmp_path / "fleet.yaml", "--vcpus", "1", "--ram", "1G")
    assert (result.returncode, message in result.stderr) == (status, True), result.stderr


@pytest.mark.parametrize(("filling", "message"), [(b"1", "longer than the limit"), (b"\n", "rows")])
def test_a_gzipped_trace(tmp_path, filling, message):
    (tmp_path / "fleet.yaml").write_text(f"hosts: [{HOST % (1, 'x')}]")
    (tmp_path / "t.gz").write_bytes(
        gzip.compress(b"start,end,vcpus,memory_mb\n") + gzip.compress(filling * 2**20) * 900
    )
    result = capped("simulate", "--fleet", tmp_path / "fleet.yaml", "--trace", tmp_path / "t.gz")
    assert (result.returncode, message in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("request_spec", "message"),
    [
        (
            spec(extra_specs={"capabilities:x": "x" * 5_000_000}),
            "extra_specs: is larger than the limit of 128 KiB",
        ),
        (
            spec(image=api.Image(properties={"x": "é" * 150_000})),
            "properties: is larger than the limit of 256 KiB",
        ),
        (spec(scheduler_hints={"x": ["x" * 5_000_000]}), "is larger than the limit of 4096 KiB"),
    ],
    ids=["extra specs", "image", "whole"],
)
def test_a_request(request_spec, message):
    with pytest.raises(FieldError, match=message):
        parse_select_call({"spec_obj": spec_object(request_spec)})
