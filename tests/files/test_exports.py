"""Traces as spreadsheets and databases export them, and lists as people type them."""

import math
from datetime import UTC, datetime

import pytest

from scheduler_daemon import api
from scheduler_daemon.conf.policy_file import with_policy_file
from scheduler_daemon.formats.trace_file import read_trace_file
from scheduler_daemon.model.trace import Lifetime, Size

HEADER = "name,start,end,vcpus,memory_mb\n"
ROWS = "a,0,10,1,1024\nb,5,20,2,2048\n"
NOON = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def run(text):
        (tmp_path / "t").write_text(text)
        return read_trace_file(tmp_path / "t", run.warnings.append)

    run.warnings = []
    return run


@pytest.mark.parametrize(
    "summary",
    [
        "Total,5,30,3,3072",
        "Grand Total:,0,,3,3072",
        "TOTAL (2 instances),,,3,3072",
        ",Total,,3,3072",
        ",,,3,3072",
        "Total,2",
        "Sum,5,30,3,3072\nAverage,2.5,15,1.5,1536\nMax,5,20,2,2048",
    ],
)
def test_a_summary_is_left_out_with_a_warning(read, summary):
    assert read(f"{HEADER}{ROWS}{summary}\n") == [
        Lifetime(0, 10, Size(1, 1024)),
        Lifetime(5, 20, Size(2, 2048)),
    ]
    assert "line 4: ignoring a row that sums up the others" in read.warnings[-1]


def test_a_total_on_top_and_subtotals(read):
    part = f"{ROWS}Subtotal,5,30,3,3072\n"
    assert read(f"{HEADER}Total,10,60,6,6144\n{part}{part}") == read(HEADER + ROWS * 2)


def test_an_instance_may_have_such_a_name(read):
    rows = "max,0,1,4,1\ntotal-recall,0,1,2,1\nb,0,1,1,1\nmax,0,1,8,1\n"
    for text in (rows, rows + "Total,0,4,15,4\n"):
        assert [each.size.vcpus for each in read(HEADER + text)] == [4, 2, 1, 8]


@pytest.mark.parametrize(
    ("start", "end", "never"),
    [
        ("2026-03-01 12:00:00", "2026-03-01 12:01:30.500000", "NULL"),
        ("2026-03-01 12:00", "2026-03-01 12:01:30.5", "\\N"),
        ("2026-03-01 12:00:00", "2026-03-01 12:01:30.5", "0000-00-00 00:00:00"),
        ("2026-03-01 13:00:00+01", "2026-03-01 17:31:30.5+05:30", "infinity"),
        ("2026-03-01T12:00:00Z", "2026-03-01 12:01:30.5 UTC", "null"),
    ],
)
@pytest.mark.parametrize("between", ",\t;")
def test_dates_and_nulls(read, start, end, never, between):
    text = f"start,end,vcpus,memory_mb,disk_gb\n{start},{end},1,1,NULL\n{start},{never},1,1,5\n"
    assert read(text.replace(",", between)) == [
        Lifetime(NOON, NOON + 90.5, Size(1, 1)),
        Lifetime(NOON, math.inf, Size(1, 1, 5)),
    ]


@pytest.mark.parametrize(
    "table",
    [
        " start | end | vcpus | memory_mb\n-------+-----+---\n     0 |     |     1 |  2\n(1 row)\n",
        "+--+\n| start | end | vcpus | memory_mb |\n+--+\n| 0 | NULL | 1 | 2 |\n+--+\n1 row in set\n",
    ],
)
def test_a_table_as_psql_and_mysql_print_it(read, table):
    assert read(table) == [Lifetime(0, math.inf, Size(1, 2))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,2026-03-01,3600,1,1", "end: '3600' is a number of seconds, but the first start is a date"),
        ("a,2026-03-01 12:00,2026-03-01 13:00Z,1,1", "is a date with a time zone, but"),
        ("a,01/03/2026,,1,1", "start: expected .* a date such as 2026-01-31"),
        ("a,2026-02-30,,1,1", "start: '2026-02-30' is no date"),
        ("a,NULL,,1,1", "start: expected"),
        ("max,0,1,two,1\nb,0,1,1,1", "vcpus: expected"),
    ],
)
def test_a_doubtful_row_is_refused(read, row, message):
    with pytest.raises(api.InvalidInput, match=f"line 2: .*{message}"):
        read(f"{HEADER}{row}\n")


@pytest.fixture
def options(tmp_path):
    def run(text):
        (tmp_path / "a.conf").write_text(text)
        return api.Config(tmp_path / "a.conf")

    return run


@pytest.mark.parametrize(
    "written",
    [
        "a;b;c",
        "a; b; c;",
        "a; b; c  # three",
        "a, b;c ; the old ones",
        '"a;b;c"',
        "a b c",
        "a;\n  b;\n  c",
    ],
)
def test_a_list_with_semicolons(options, written):
    settings = options(f"[filter_scheduler]\nisolated_hosts = {written}\n").settings
    assert settings.filter_scheduler.isolated_hosts == ["a", "b", "c"]


@pytest.mark.parametrize(
    "written", ["RamFilter ; DiskFilter", "RamFilter,CoreFilter ;DiskFilter", "A ;B;C", "a, b ; c ; d"]
)
def test_an_item_that_could_be_a_comment_is_refused(options, written):
    with pytest.raises(api.InvalidInput, match=r"line 2: .*enabled_filters: .*put a comma before an item"):
        options(f"[filter_scheduler]\nenabled_filters = {written}\n")


def test_semicolons_in_every_other_kind_of_list(options, tmp_path, monkeypatch):
    monkeypatch.setenv("OS_FILTER_SCHEDULER__ISOLATED_IMAGES", "i;j")
    (tmp_path / "p.json").write_text('{"filter_scheduler": {"isolated_hosts": "a; b"}}')
    config = options(
        f"[scheduler]\njson_config_location = {tmp_path}/p.json\n"
        "[filter_scheduler]\navailable_filters = x.A;x.B\n"
        "[metrics]\nweight_setting = a = 1; b=-2\n[oslo_messaging_notifications]\ndriver = messagingv2; log\n"
    )
    settings = with_policy_file(config.settings)
    rules = settings.filter_scheduler
    assert (rules.isolated_images, rules.isolated_hosts, rules.available_filters) == (
        ["i", "j"],
        ["a", "b"],
        ["x.A", "x.B"],
    )
    assert settings.metrics.weight_setting == ["a = 1", "b=-2"]
    assert config.oslo.oslo_messaging_notifications.driver == ["messagingv2", "log"]


def test_an_item_of_a_programs_list_stays_whole():
    for hosts in (["a b"], ["a b", "c d"], ["c", "a b"]):
        config = api.Config(overrides={"filter_scheduler": {"isolated_hosts": hosts}})
        assert config.settings.filter_scheduler.isolated_hosts == hosts


def test_instances_of_people_called_max_and_min_are_no_summaries(tmp_path):
    head = "owner,start,end,vcpus,memory_mb\nana,0,10,2,512\n"
    (path := tmp_path / "t.csv").write_text(f"{head}Min Lee,5,,4,512\nmax,5,,3,512\n")
    assert [each.size.vcpus for each in read_trace_file(path)] == [2, 4, 3]
    path.write_text(f"{head}max,20,10,1,512\n")
    with pytest.raises(api.InvalidInput, match="line 3: end"):
        read_trace_file(path)


def test_a_quoted_item_keeps_its_space(options):
    settings = options('[filter_scheduler]\nisolated_hosts = "rack one"\n').settings
    assert settings.filter_scheduler.isolated_hosts == ["rack one"]
