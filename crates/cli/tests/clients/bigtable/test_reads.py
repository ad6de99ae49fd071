"""Row sets, chunks, statistics and samples."""

import base64
import os

import pytest
from google.rpc.error_details_pb2 import ErrorInfo
from grpc_status import rpc_status

from api import DATA, cells_of, put, refused

MIB = 1 << 20


@pytest.fixture(scope="module")
def letters(api):
    table = api.table()
    table.bulk(*[(key, put(key)) for key in (b"\xff", b"a", b"a\0", b"b", b"c", b"d", b"gone")])
    table.mutate(b"gone", {"delete_from_row": {}})
    return table


def ranges(*bounds):
    names = {
        "[": "start_key_closed",
        "(": "start_key_open",
        ")": "end_key_open",
        "]": "end_key_closed",
    }
    return {"row_ranges": [{names[mark]: key for mark, key in it.items()} for it in bounds]}


@pytest.mark.parametrize(
    ("fields", "keys"),
    [
        ({}, b"a a\0 b c d \xff"),
        ({"rows": {}}, b"a a\0 b c d \xff"),
        ({"rows": {"row_keys": [b"d", b"x", b"a", b"d"]}}, b"a d"),
        (
            {"rows": ranges({"(": b"a", "]": b"b"}, {"[": b"b", ")": b"d"}) | {"row_keys": [b"c"]}},
            b"a\0 b c",
        ),
        ({"rows": ranges({"[": b"b", "]": b"b"})}, b"b"),
        ({"rows": ranges({"(": b"", ")": b"b"})}, b"a a\0"),
        ({"rows": ranges({"[": b"d", ")": b""})}, b"d \xff"),
        ({"rows": ranges({"[": b"d", "]": b""})}, b"d \xff"),
        ({"rows": ranges({"[": b"e"}), "rows_limit": 1}, b"\xff"),
        ({"filter": {"value_regex_filter": b"[bcd]"}, "rows_limit": 2}, b"b c"),
        ({"rows": ranges({"[": b"a", ")": b"d"}), "reversed": True, "rows_limit": 3}, b"c b a\0"),
    ],
)
def test_rows_come_once_and_in_order(letters, fields, keys):
    assert letters.keys(**fields) == keys


def test_bad_requests(letters, api):
    for start, end in ["[)", "(]", "()"]:
        with refused(words="start_key must be less than end_key"):
            letters.read(rows=ranges({start: b"k", end: b"k\0" if start + end == "()" else b"k"}))
    with refused(words="start_key must be less than end_key"):
        letters.read(rows=ranges({"[": b"z", "]": b"a"}))
    with refused(words="Row keys must be non-empty"):
        letters.read(rows={"row_keys": [b""]})
    with refused():
        letters.read(rows_limit=-1)
    with refused():
        letters.read(authorized_view_name="view")
    for view in ("authorized_view_name", "materialized_view_name"):
        with refused("UNIMPLEMENTED"):
            api.call("ReadRows", **{view: "view"})
    with refused():
        api.call("ReadRows")
    for message in [b"\xff", b"\x12\xc0\x84\x3d" + b"\x0a\x00" * 500_000 + b"\x1a\x00" * 100_000]:
        with refused():
            api.channel.unary_unary(DATA + "ReadRows")(message)


def test_cells_are_sorted_also_in_reverse_and_may_be_empty(table):
    cells = [
        ("f", b"", 2000),
        ("f", b"", 1000),
        ("f", b"a", 0),
        ("f", b"\xff", 0),
        ("g", b"\xff", 0),
    ]
    table.mutate(b"k", *[put(b"", qualifier, at, family) for family, qualifier, at in cells[::-1]])
    for backwards in (False, True):
        found = table.read(reversed=backwards)
        assert [(it["family"], it["qualifier"], it["time"]) for it in found] == cells
    assert table.stream("ReadRows", rows={"row_keys": [b"absent"]}) == []


def test_responses_are_small_and_shared(table):
    large = os.urandom(9 * MIB + 1)
    table.mutate(b"large", put(large))
    table.mutate(b"wide", *[put(bytes(1000), b"%05d" % n) for n in range(6000)])
    table.bulk(*[(b"x%d" % n, put()) for n in range(1000)])
    responses = table.stream("ReadRows")
    assert max(it.ByteSize() for it in responses) < 3.5 * MIB and len(responses) < 100
    assert [it["value"] for it in cells_of(responses)] == [large] + [bytes(1000)] * 6000 + [
        b"v"
    ] * 1000


def test_a_row_too_large_to_read_whole_can_be_written_and_filtered(table):
    for qualifier in (b"a", b"b", b"c"):
        table.mutate(b"huge", put(bytes(86 * MIB), qualifier))
    with refused("FAILED_PRECONDITION") as caught:
        for _ in table.api.stream("ReadRows", table_name=table.name):
            pass
    info = ErrorInfo.FromString(rpc_status.from_call(caught.value).details[0].value)
    assert (info.reason, info.metadata["rowKeyBase64Encoded"]) == ("LargeRowReadError", "aHVnZQ==")
    assert table.values({"strip_value_transformer": True}) == [b""] * 3
    table.admin("DeleteTable")


@pytest.mark.parametrize(("pattern", "returned"), [(b"[ab]", 2), (b"none", 0)])
def test_statistics_come_last(letters, pattern, returned):
    *others, last = letters.stream(
        "ReadRows", filter={"value_regex_filter": pattern}, request_stats_view=2
    )
    assert not any(it.HasField("request_stats") for it in others)
    view = last.request_stats.full_read_stats_view
    counts = view.read_iteration_stats
    assert counts.rows_returned_count == counts.cells_returned_count == returned
    assert min(counts.rows_seen_count, counts.cells_seen_count) >= 6
    assert view.request_latency_stats.frontend_server_latency.ToNanoseconds() > 0


def test_progress_is_reported_only_to_those_who_ask(table):
    table.bulk(*[(b"%05d" % n, put()) for n in range(10_000)])
    rare = {"row_key_regex_filter": b"0(0001|9999)"}
    assert not any(it.last_scanned_row_key for it in table.stream("ReadRows", filter=rare))
    flags = [("bigtable-features", base64.urlsafe_b64encode(b"\x20\x01").decode())]
    responses = table.stream("ReadRows", filter=rare, metadata=flags)
    assert not any(it.last_scanned_row_key and it.chunks for it in responses)
    keys = [it.last_scanned_row_key or it.chunks[0].row_key for it in responses]
    assert len(keys) > 2 and keys == sorted(set(keys))


def test_samples(api, table):
    def samples(table, **fields):
        return [it.row_key for it in table.stream("SampleRowKeys", **fields)]

    assert samples(table) == [b""]
    split = api.table(splits=[b"m", b"c", b"t"])
    assert samples(split) == [b"c", b"m", b"t", b""]
    assert samples(split, row_range={"start_key_open": b"c", "end_key_open": b"p"}) == [b"m", b"p"]
    for number in range(80):
        table.mutate(b"%02d" % number, put(os.urandom(MIB)))
    for _ in range(100):
        if len(found := table.stream("SampleRowKeys")) > 1:
            break
    keys, offsets = [it.row_key for it in found], [it.offset_bytes for it in found]
    assert keys[:-1] == sorted(keys[:-1]) and keys[-1] == b"" and offsets == sorted(offsets)
    table.admin("DeleteTable")


def test_samples_of_a_range_that_ends_past_the_last_row(table):
    table.mutate(b"a", put(os.urandom(MIB)))
    [whole] = table.stream("SampleRowKeys")
    [part] = table.stream("SampleRowKeys", row_range={"end_key_closed": b"z"})
    assert (part.row_key, part.offset_bytes) == (b"z", whole.offset_bytes) and whole.offset_bytes


def test_limits_count_only_the_rows_that_are_left(table):
    table.bulk(*[(bytes([key]), put()) for key in b"abcdefg"])
    table.bulk(*[(bytes([key]), {"delete_from_row": {}}) for key in b"abg"])
    assert table.keys(rows_limit=2) == b"c d"
    both = ranges({"[": b"a", "]": b"c"}, {"[": b"e"})
    assert table.keys(rows=both, reversed=True, rows_limit=3) == b"f e c"


def test_a_split_value_has_its_label_once(table):
    table.mutate(b"k", put(bytes(MIB)))
    [cell] = table.read(filter={"apply_label_transformer": "x"})
    assert (cell["labels"], len(cell["value"])) == (["x"], MIB)
