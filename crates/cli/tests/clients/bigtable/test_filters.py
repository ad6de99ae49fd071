"""Filters, and their patterns."""

import pytest
from google.cloud.bigtable_v2 import ReadRowsRequest

from api import DATA, between, put, refused

ALL, NONE = {"pass_all_filter": True}, {"block_all_filter": True}
LATEST, SINK = {"cells_per_column_limit_filter": 1}, {"sink": True}
STRIP = {"strip_value_transformer": True}


def chain(*filters):
    return {"chain": {"filters": filters}}


def interleave(*filters):
    return {"interleave": {"filters": filters}}


def value(pattern):
    return {"value_regex_filter": pattern}


def label(text):
    return {"apply_label_transformer": text}


def condition(test=None, then=None, otherwise=None):
    return {"condition": {"predicate_filter": test, "true_filter": then, "false_filter": otherwise}}


def columns(**bounds):
    return {"column_range_filter": {"family_name": "f", **bounds}}


def nested(depth):
    return chain(ALL, nested(depth - 1)) if depth else ALL


@pytest.fixture(scope="module")
def row(api):
    """Its values read 12345, in order."""
    table = api.table()
    cells = [put(b"1", b"a", 2000), put(b"2", b"a"), put(b"3", b"b"), put(b"4", b"c")]
    table.mutate(b"key", *cells, put(b"5", b"a", family="g"))
    return table


@pytest.mark.parametrize(
    ("filter", "values"),
    [
        ({}, "12345"),
        (ALL, "12345"),
        (NONE, ""),
        (nested(20), "12345"),
        ({"row_key_regex_filter": b"k.*"}, "12345"),
        ({"row_key_regex_filter": b"k"}, ""),
        ({"row_sample_filter": 1 - 1e-12}, "12345"),
        ({"row_sample_filter": 1e-12}, ""),
        ({"family_name_regex_filter": "g|missing"}, "5"),
        ({"column_qualifier_regex_filter": b"[bc]"}, "34"),
        (columns(), "1234"),
        (columns(start_qualifier_open=b"a", end_qualifier_closed=b"b"), "3"),
        (columns(start_qualifier_closed=b"b", end_qualifier_open=b"c"), "3"),
        (columns(end_qualifier_open=b""), ""),
        ({"value_range_filter": {"start_value_open": b"1", "end_value_closed": b"3"}}, "23"),
        ({"value_range_filter": {"start_value_closed": b"4", "end_value_open": b"2"}}, ""),
        ({"timestamp_range_filter": between(1001, 0)}, "1"),
        ({"timestamp_range_filter": between(999, 2000)}, "2345"),
        ({"value_bitmask_filter": {"mask": b"\x01"}}, "135"),
        ({"value_bitmask_filter": {"mask": b"\0\0"}}, ""),
        ({"cells_per_row_offset_filter": 3}, "45"),
        ({"cells_per_row_offset_filter": 0}, "12345"),
        ({"cells_per_row_limit_filter": 3}, "123"),
        (LATEST, "1345"),
        (chain(LATEST, value(b"2")), ""),
        (chain(value(b"2"), LATEST), "2"),
        (interleave(value(b"[25]"), value(b"[12]")), "1225"),
        (chain(interleave(ALL, ALL), {"cells_per_column_limit_filter": 3}), "112334455"),
        (condition(value(b"5"), value(b"1"), value(b"2")), "1"),
        (condition(chain(LATEST, value(b"2")), value(b"1"), value(b"2")), "2"),
        (condition(NONE, ALL), ""),
        (condition(then=value(b"3")), "3"),
        (chain(interleave(ALL, chain(value(b"[13]"), SINK)), value(b"[34]")), "1334"),
    ],
)
def test_meaning(row, filter, values):
    assert b"".join(row.values(filter)).decode() == values


def test_labels_survive_a_strip(row):
    both = interleave(chain(value(b"1"), label("a-1")), chain(value(b"5"), label("b")))
    found = row.read(filter=chain(both, STRIP))
    assert [(it["labels"], it["value"], it["time"]) for it in found] == [
        (["a-1"], b"", 2000),
        (["b"], b"", 1000),
    ]


@pytest.mark.parametrize(
    "filter",
    [
        {"pass_all_filter": False},
        {"block_all_filter": False},
        {"sink": False},
        {"row_sample_filter": 0.0},
        {"row_sample_filter": 1.0},
        {"family_name_regex_filter": "(?:f)"},
        {"value_bitmask_filter": {}},
        {"cells_per_row_offset_filter": -1},
        {"cells_per_row_limit_filter": 0},
        {"cells_per_column_limit_filter": 0},
        label(""),
        label("Upper"),
        label("x" * 16),
        chain(label("a"), interleave(ALL, label("b"))),
        chain(ALL),
        interleave(),
        condition(ALL, chain(ALL, SINK)),
        nested(21),
        chain(*[value(b"x" * 1000)] * 21),
        *map(value, [b"a)|(b", rb"(a)\1", b"(?=a)", b"a{1001}"]),
    ],
)
def test_a_bad_filter_fails_even_on_an_empty_table(table, filter):
    with refused():
        table.read(filter=filter)


def test_an_unknown_filter_does_not_pass_everything(row):
    request = ReadRowsRequest.serialize({"table_name": row.name}) + b"\x1a\x03\xf8\x01\x01"
    with refused("UNIMPLEMENTED"):
        row.api.channel.unary_unary(DATA + "ReadRows")(request)


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        (b"a|b", b"a", b"ab"),
        (b"a", b"a", b"a\n"),
        (b".", b"\xff", b"\n"),
        (rb"\C", b"\n", "é".encode()),
        (rb"\\C", rb"\C", rb"\x"),
        (b"\xfc+", b"\xfc", "ü".encode()),
        (rb"\x{fc}\x00", b"\xfc\0", b"\xfc"),
        (rb"\<a\>.", b"<a>x", b"ax"),
        (rb"\Q.*\E\012", b".*\n", b"a\n"),
        (b"a{,2}[[]a{", b"a{,2}[a{", b"aa[a{"),
        (b"[a&&b~~]", b"&", b"c"),
        (rb"\s", b"\t", b"\v"),
    ],
)
def test_patterns_are_re2_over_bytes(table, pattern, matches, misses):
    table.mutate(b"k", put(matches, b"a"), put(misses, b"b"))
    assert table.values(value(pattern)) == [matches]


def test_counts_include_duplicates(row):
    twice = interleave(ALL, ALL)
    cut = chain(twice, {"cells_per_row_offset_filter": 1}, {"cells_per_row_limit_filter": 3})
    assert row.values(cut) == [b"1", b"2", b"2"]


def test_no_part_of_a_condition_may_have_a_sink(row):
    for filter in [condition(SINK, ALL), condition(ALL, SINK), condition(ALL, ALL, SINK)]:
        with refused():
            row.read(filter=filter)


def test_a_sample_takes_its_share_of_the_rows(table):
    table.bulk(*[(b"%d" % number, put()) for number in range(2000)])
    assert 400 < len(table.read(filter={"row_sample_filter": 0.25})) < 600


def test_edges_of_patterns_and_of_size(row):
    assert row.values({"row_key_regex_filter": b""}) == []
    assert row.values(value(b"[+--3]")) == [b"3"]
    assert row.values(value(b"x" * (20_480 - 4))) == []
    with refused():
        row.values(value(b"x" * (20_480 - 3)))
