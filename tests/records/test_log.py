import json
import multiprocessing
import resource
import signal
import warnings

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import tvmops
from tvmops.records import Log

BOM = b"\xef\xbb\xbf"


def test_records_come_back_as_written(log, record, op):
    quantized = op.replace(dtype="uint8", quant=tvmops.Quant(rounding="rndnu", weight_zero_point=3)).tuning_form()
    failure = record(2, kind="failure", seconds=0, default_seconds=0, error='a "quoted"\nline ×')
    written = [record(1, kind="trial"), failure, record(op=quantized)]
    for each in written:
        log.append(each)
    assert log.records() == written
    assert log.records(trials=False) == written[1:]
    assert log.records(quantized) == written[2:]
    assert [json.loads(line)["tvmops_log"] for line in log.path.read_bytes().splitlines()] == [1, 1, 1]


@pytest.mark.parametrize(
    "join",
    [
        lambda a, b: a + b"\r\n" + b + b"\r\n",
        lambda a, b: BOM + a + b"\n" + BOM + b + b"\n",
        lambda a, b: b"\n" + a + b"\n \n\n" + b,
        lambda a, b: a + BOM + b,
        lambda a, b: a + b"\n" + bytes(100) + b"\n" + b,
        lambda a, b: b"\n".join(json.dumps(json.loads(line), sort_keys=True).encode() for line in (a, b)),
    ],
    ids=["crlf", "bom", "blank lines", "cat without a line end", "zeros", "reformatted"],
)
def test_logs_as_other_programs_leave_them(log, record, op, join):
    log.path.write_bytes(join(record(1).encode(), record(2).encode()))
    with warnings.catch_warnings(action="error"):
        assert log.records() == log.records(op.tuning_form()) == [record(1), record(2)]


@pytest.mark.parametrize("kept", [1, 9, 14, 15, 100, -1])
def test_a_torn_line_costs_only_itself(log, record, kept):
    torn = record(1).encode()[:kept]
    log.path.write_bytes(torn)
    log.prepare()
    log.append(record(2))
    with log.path.open("ab") as file:
        file.write(torn + record(3).encode() + b"\n")
    with pytest.warns(tvmops.LogWarning, match="damaged line 1 .* and 1 more"):
        assert log.records() == [record(2), record(3)]


def append_many(log, records):
    for each in records:
        log.append(each)


def test_two_writers(log, record):
    halves = [[record(seconds=number + 1, device=device) for number in range(200)] for device in "ab"]
    writers = [multiprocessing.get_context("fork").Process(target=append_many, args=(log, half)) for half in halves]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()
    assert sorted(log.records(), key=lambda each: each.device) == halves[0] + halves[1]


def test_a_full_disk_keeps_the_earlier_records(log, record):
    log.append(record(1))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (log.path.stat().st_size + 50, limits[1]))
    try:
        with pytest.raises(tvmops.ToolError, match="cannot write the log"):
            log.append(record(2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    log.append(record(3))
    with pytest.warns(tvmops.LogWarning, match="line 2"):
        assert log.records() == [record(1), record(3)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"tvmops_log": 2, "anything": "else"}\n', "log format 2"),
        (b'{"tvmops_log":1}\n{"tvmops_log":12}\n', "log format 12"),
        (b'[[layer]]\nop = "Conv2d"\n', "not a tuning log"),
        ('{"tvmops_log":1}'.encode("utf-16"), "not a tuning log"),
    ],
)
def test_other_files_are_refused_by_name_and_left_untouched(log, op, content, message):
    log.path.write_bytes(content)
    for use in log.prepare, log.records, lambda: log.records(op):
        with pytest.raises(tvmops.InputError, match=f"log.jsonl.*{message}"):
            use()
    assert log.path.read_bytes() == content


def test_paths_that_are_no_log(tmp_path):
    for path, message in (tmp_path, "not a file"), (tmp_path / "typo.jsonl", "No such file"), (3, "log is 3"):
        with pytest.raises(tvmops.InputError, match=message):
            Log(path).records()


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=4), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=100, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_a_line_with_any_value_anywhere_costs_no_other(log, record, data):
    line = json.loads(record(1).encode())
    table = data.draw(st.sampled_from([line, line["op"], line["config"]]))
    table[data.draw(st.sampled_from(sorted({"quant", "activation", *table} - {"tvmops_log"})))] = data.draw(VALUES)
    log.path.write_bytes(json.dumps(line).encode() + b"\n" + record(2).encode())
    with warnings.catch_warnings(action="ignore", category=tvmops.LogWarning):
        assert log.records()[-1] == record(2)
