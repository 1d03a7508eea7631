import gzip
import json
import math

import pytest

from scheduler_daemon import api
from scheduler_daemon.formats.trace_file import read_trace_file
from scheduler_daemon.model.trace import Lifetime, Size
from tests.builders import ROOT
from tests.harness.processes import run_command

TRACE = "start,end,vcpus,memory_mb\n0,10.5,4,1024\n10.5,,2,2048\n"
POLICIES = [
    argument
    for name in ("spread", "ram-stack")
    for argument in ("--policy", ROOT / f"etc/policies/{name}.conf")
]


def simulate(*arguments):
    result = run_command("schedctl", "simulate", "-f", "json", *arguments)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_ends_come_before_starts_and_policies_are_compared(tmp_path):
    (tmp_path / "fleet.yaml").write_text(
        "hosts: [{host: 'h{n}', count: 2, inventory: {VCPU: 4, MEMORY_MB: 8192}}]"
    )
    rows = ["5,,4,1024", "0,5,1,1024", "0,,1,1024", "2,2,4,1024", "9,,1,1024"]
    (tmp_path / "t.csv").write_text("\n".join(["start,end,vcpus,memory_mb", *rows]))
    (tmp_path / "stack.json").write_text(
        '{"filter_scheduler": {"weight_classes": ["RAMWeigher"], "ram_weight_multiplier": -1}}'
    )
    files = ["--fleet", tmp_path / "fleet.yaml", "--trace", tmp_path / "t.csv"]
    spread, stack = simulate(*files, *POLICIES[:2], "--policy", tmp_path / "stack.json")
    assert [(each["requests"], each["rejected"], each["rejected_vcpus"]) for each in (spread, stack)] == [
        (5, 1, 4),
        (5, 0, 0),
    ]
    assert (spread["peak_use"]["VCPU"], stack["peak_use"]["MEMORY_MB"]) == (6 / 8, 3 / 16)
    assert spread["sizes"][1] == {
        "vcpus": 4,
        "memory_mb": 1024,
        "disk_gb": 0,
        "resources": {},
        "requests": 2,
        "rejected": 1,
    }


def test_the_synthetic_workload_is_seeded_labelled_and_charted(tmp_path):
    first = simulate("--synthetic", "800", *POLICIES, "--chart", tmp_path / "c.svg")
    assert [(each["policy"], each["synthetic"], each["requests"]) for each in first] == [
        ("spread", True, 800),
        ("ram-stack", True, 800),
    ]
    assert (
        first[:1]
        == simulate("--synthetic", "800", *POLICIES[:2])
        != simulate("--synthetic", "800", "--seed", "2", *POLICIES[:2])
    )
    assert "A synthetic workload (seed 1)" in (tmp_path / "c.svg").read_text()


@pytest.mark.parametrize(
    "saved",
    [
        TRACE.encode(),
        gzip.compress(TRACE.encode(), mtime=0),
        TRACE.replace("\n", "\r\n").encode("utf-8-sig"),
        TRACE.replace(",", "\t").encode("utf-16"),
        ("sep=;\n" + TRACE.replace(",", ";").replace(".", ",")).encode(),
        ("Journée type,,,\n\n" + TRACE + ",,,\n\n").encode("latin-1"),
        b'"Memory MB", VCPUs, End, Start, Owner\n1024.0, 4, "10.5", 0, a\n2048, 2, , 1.05e1, b\n',
    ],
)
def test_a_trace_as_people_save_it(tmp_path, saved):
    (tmp_path / "t").write_bytes(saved)
    assert read_trace_file(tmp_path / "t") == [
        Lifetime(0, 10.5, Size(4, 1024)),
        Lifetime(10.5, math.inf, Size(2, 2048)),
    ]


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"start,end,cpus,memory_mb\n", "line 1: expected the header .* no vcpus"),
        (b"start,end,vcpus,memory_mb,disk_bg\n", "did you mean disk_gb"),
        (b"start,end,vcpus,memory_mb\n\n5,4,1,1\n", r"line 3: end \(4\) is before start"),
        (b"start,end,vcpus,memory_mb\n1,2,1,2,048\n", "line 2: has 5 cells"),
        (b"start;end;vcpus;memory_mb\n1;2;1;2.048\n", "memory_mb: '2.048' can be read in two ways"),
        (b"start;end;vcpus;memory_mb\n1;2,500;1;1\n", "end: '2,500' can be read in two ways"),
        (b"start,end,vcpus,memory_mb\nnan,2,1,1\n", "start: expected a plain number"),
        (b"start,end,vcpus,memory_mb\n1,2,0.5,1\n", "vcpus: expected a whole number from 1"),
        (b"start,end,vcpus,memory_mb\n", "no rows"),
        (gzip.compress(TRACE.encode(), mtime=0)[:-9], "not a whole gzip file"),
    ],
)
def test_a_doubtful_trace_is_refused_by_line_and_cause(tmp_path, saved, message):
    (tmp_path / "t").write_bytes(saved)
    with pytest.raises(api.InvalidInput, match=message):
        read_trace_file(tmp_path / "t")
