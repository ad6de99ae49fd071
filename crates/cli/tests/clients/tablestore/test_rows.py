"""Writes, reads, conditions, counters and batches."""

import pytest
from tablestore.protobuf import table_store_pb2 as pb

import tablestore as ots
from sdk import (
    EXISTS,
    IGNORE,
    IS_ABSENT,
    MAX,
    MIN,
    add_item,
    combine,
    condition_fails,
    key,
    now,
    put_item,
    refused,
    send,
    where,
)

MIB = 1 << 20
K = key(1)


def test_values_keep_their_types(table):
    cells = [
        ("b", bytearray(b"\0\xff")),
        ("e", ""),
        ("f", 0.5),
        ("i", -(2**63)),
        ("s", "é"),
        ("t", True),
    ]
    table.put(K, *cells[::-1])
    assert [(name, value, type(value)) for name, value in table.get(K)] == [
        (*it, type(it[1])) for it in cells
    ]


def test_a_row_exists_apart_from_its_attributes(table):
    table.update(K, delete_all=["x"])
    assert table.get(K) is None
    table.update(K, put=[("x", 1, now() + 5000), ("y", 2)])
    table.put(K, ("z", 3))
    assert table.get(K) == [("z", 3)]
    table.update(K, delete_all=["z"])
    assert table.get(K) == []
    for _ in range(2):
        table.delete(K)
    assert table.get(K) is None


def test_versions(table):
    for value in range(4):
        table.update(K, put=[("x", value)])
    assert table.get(K, max_version=9) == [("x", 3), ("x", 2), ("x", 1)]
    start = now() - 10_000
    table.put(K, *[("x", n, start + n) for n in range(3)], ("x", "later cell", start))
    assert table.get(K, max_version=2) == [("x", 2), ("x", 1)]
    assert table.get(K, time_range=(start, start + 2)) == [("x", 1)]
    assert table.get(K, time_range=start) == [("x", "later cell")]
    assert table.get(K, time_range=(0, 1)) is None
    table.update(K, delete=[("x", None, start + 2)])
    table.update(K, put=[("y", 1)], delete_all=["y"])
    assert table.get(K, max_version=None, time_range=(0, 2**62)) == [("x", 1), ("x", "later cell")]
    for options in [{"max_version": None}, {"max_version": 0}, {"time_range": (5, 5)}]:
        with refused():
            table.get(K, **options)


def test_choosing_columns(table):
    table.put(K, ("a", 1), ("b", 2), ("c", 3))
    assert table.get(K, columns_to_get=["c", "a", "c"]) == [("a", 1), ("c", 3)]
    assert table.get(K, columns_to_get=["x"]) is None
    assert table.get(K, columns_to_get=["x", "id"]) == []
    assert table.get(K, start_column="b", end_column="c") == [("b", 2)]
    assert (
        table.get(K, columns_to_get=["a"], column_filter=where("b", "==", 2, pass_if_missing=False))
        is None
    )
    with refused("limit"):
        table.get(K, columns_to_get=[f"c{n}" for n in range(1025)])


@pytest.mark.parametrize(
    ("filter", "holds"),
    [
        *[
            (where("n", it, 2), it in ("==", ">=", "<="))
            for it in ("==", "!=", ">", ">=", "<", "<=")
        ],
        (where("n", ">", -1), True),
        (where("n", "==", 2.0), False),
        (where("n", "!=", "2"), True),
        (where("n", "==", 1), False),
        (where("n", "==", 1, latest_version_only=False), True),
        (where("missing", "==", 1), True),
        (where("missing", "!=", 1, pass_if_missing=False), False),
        (combine("NOT", where("n", "==", 2)), False),
        (combine("AND", where("n", "==", 2), where("s", "<", "a")), False),
        (combine("OR", where("n", "==", 9), where("s", ">", "a")), True),
    ],
)
def test_filters_and_conditions_agree(table, filter, holds):
    table.put(K, ("n", 1, now() - 1000), ("n", 2), ("s", "b"))
    assert (table.get(K, column_filter=filter, max_version=3) is not None) == holds
    assert table.batch(put_item(K, condition=ots.Condition("IGNORE", filter))) == [
        None if holds else "OTSConditionCheckFail"
    ]
    assert (table.get(K) == []) == holds


def test_bad_filters(table):
    one = where("n", "==", 1)
    table.get(K, column_filter=combine("AND", *[one] * 31))
    for filter in [
        combine("AND", one),
        combine("NOT", one, one),
        combine("OR", *[one] * 32),
        where("id", "==", 1),
    ]:
        with refused():
            table.get(K, column_filter=filter)


def test_row_conditions(table):
    writes = [lambda it: table.put(K, condition=it), lambda it: table.update(K, it, put=[("x", 1)])]
    for write in [*writes, lambda it: table.delete(K, it)]:
        table.delete(K)
        with condition_fails():
            write(EXISTS)
        table.put(K)
        with condition_fails():
            write(IS_ABSENT)
        assert table.get(K) == []
        write(EXISTS)


def test_bad_writes_change_nothing(table):
    table.put(K, ("x", "a" * 2 * MIB), *[(f"c{n}", 1) for n in range(1023)])
    table.put(K, ("x", 1))
    for cells, words in [
        ([("9", 1)], "Invalid column name: '9'."),
        ([("id", 1)], "primary key"),
        ([("x", float("inf"))], "infinite"),
        ([("x", "a" * (2 * MIB + 1))], "MaxLength"),
        ([(it, "a" * 2 * MIB) for it in "xy"], "total data size"),
        ([(f"c{n}", 1) for n in range(1025)], "number of columns"),
    ]:
        with refused(words):
            table.put(K, *cells)
    with refused("Attribute column is missing."):
        table.update(K)
    with refused("", "OTSRequestBodyTooLarge", 413):
        table.put(K, *[(it, "a" * 2 * MIB) for it in "xyz"])
    assert table.get(K) == [("x", 1)]


def test_counters(table):
    for amount in (5, -7, 2**62):
        table.update(K, increment=[("n", amount)], put=[("s", "text")])
    assert table.get(K, max_version=9, columns_to_get=["n"]) == [
        ("n", 2**62 - 2),
        ("n", -2),
        ("n", 5),
    ]
    before = table.get(K, max_version=9)
    for changes in [
        {"increment": [("s", 1)]},
        {"increment": [("n", 2**63 - 1)], "delete_all": ["s"]},
        {"increment": [("n", 1.0)]},
        {"increment": [("n", 1)], "put": [("n", 1)]},
        {"increment": [("n", 1)], "delete_all": ["n"]},
        {"increment": [("n", 1), ("n", 1)]},
        {"increment": [("n", 1, now())]},
    ]:
        with refused():
            table.update(K, **changes)
    with refused("only once"):
        table.batch(add_item(K), put_item(K))
    with condition_fails():
        table.update(K, ots.Condition("IGNORE", where("n", "<", 0)), increment=[("n", 1)])
    assert table.get(K, max_version=9) == before
    table.put(K, ("n", 1, now() + 60_000))
    assert table.update(K, increment=[("n", 1)])[1] is None
    assert table.get(K) == [("n", 2)]


def test_ranges(table):
    table.batch(*[put_item(key(n, user), ("n", n)) for user in "ab" for n in range(4)])
    assert table.range(key(2), key(1, "b")) == ([("a", 2), ("a", 3), ("b", 0)], None)
    assert table.range(key(2), key(MIN), "BACKWARD", limit=2) == ([("a", 2), ("a", 1)], key(0))
    assert table.range(key(MAX, MAX), key(3), "BACKWARD", column_filter=where("n", ">", 2)) == (
        [("b", 3)],
        None,
    )
    for words, arguments, options in [
        ("Begin key must less than end key in FORWARD", (K, K), {}),
        ("Begin key must more than end key in BACKWARD", (K, key(2), "BACKWARD"), {}),
        ("The limit must be greater than 0.", (K, key(2)), {"limit": 0}),
    ]:
        with refused(words):
            table.range(*arguments, **options)


def test_a_page_ends_at_5000_rows_or_4_mb_scanned(table):
    for start in range(0, 5200, 200):
        table.batch(*[put_item(key(n), ("n", n)) for n in range(start, start + 200)])
    assert table.range(key(MIN), key(MAX), column_filter=where("n", "<", 0)) == ([], key(5000))
    for n in range(4):
        table.put(key(n, "b"), ("x", "a" * 2 * MIB))
    assert table.range(key(MIN, "b"), key(MAX, "b")) == ([("b", 0), ("b", 1)], key(2, "b"))


def test_batch_writes(table, client):
    table.put(key(3), ("n", "text"))
    items = [
        put_item(K, ("x", 1)),
        put_item(key(2), condition=EXISTS),
        put_item(key("2")),
        add_item(key(3)),
    ]
    items += [ots.DeleteRowItem(ots.Row(K), IGNORE), put_item(K, ("y", 2))]
    assert table.batch(*items) == [
        None,
        "OTSConditionCheckFail",
        "OTSInvalidPK",
        "OTSParameterInvalid",
        None,
        None,
    ]
    for words, items in [
        ("Rows count exceeds the upper limit: 200.", [put_item(K)] * 201),
        (f"No operation is specified for table: '{table.name}'.", []),
        ("Invalid column name", [put_item(K), put_item(key(2), ("9", 1))]),
        ("only once", [put_item(K), put_item(K, condition=EXISTS)]),
    ]:
        with refused(words):
            table.batch(*items)
    with refused("No row is specified in BatchWriteRow."):
        client.batch_write_row(ots.BatchWriteRowRequest())
    assert table.get(K) == [("y", 2)]


def test_atomic_batches(table, client):
    def atomically(*items):
        request = ots.BatchWriteRowRequest()
        request.add(ots.TableInBatchWriteRowItem(table.name, list(items)))
        # The SDK's copy of the message lacks is_atomic.
        body = (
            client.protocol.encoder.encode_request("BatchWriteRow", request).SerializeToString()
            + b"\x18\x01"
        )
        answer = pb.BatchWriteRowResponse.FromString(send(client, "BatchWriteRow", body).data)
        return [row.error.code for row in answer.tables[0].rows]

    assert (
        atomically(put_item(K), put_item(key(2), condition=EXISTS)) == ["OTSConditionCheckFail"] * 2
    )
    assert atomically(put_item(K), put_item(key(1, "b"))) == ["OTSDataOutOfRange"] * 2
    assert table.get(K) is None
    assert atomically(put_item(K), add_item(key(2))) == ["", ""]
    assert (table.get(K), table.get(key(2))) == ([], [("n", 1)])


def test_batch_reads(table, client):
    def read(*keys):
        request = ots.BatchGetRowRequest()
        request.add(ots.TableInBatchGetRowItem(table.name, list(keys), max_version=1))
        items = client.batch_get_row(request).get_result_by_table(table.name)
        return [it.error_code or it.row and it.row.primary_key for it in items]

    table.put(K)
    assert read(K, key(2), key("2"), K) == [K, None, "OTSInvalidPK", K]
    assert read() == []
    with refused("Rows count exceeds the upper limit: 100."):
        read(*[K] * 101)
    with refused("No row specified in the request of BatchGetRow."):
        client.batch_get_row(ots.BatchGetRowRequest())


def test_consumed_capacity(table, client):
    def units(answer):
        return answer[0].read, answer[0].write

    # The key takes 15 bytes, and the name 1.
    assert units(table.put(K, ("x", "a" * 4080))) == (0, 1)
    assert units(table.put(K, ("x", "a" * 4081), condition=EXISTS)) == (1, 2)
    assert [units(client.get_row(table.name, it)) for it in (K, key(2))] == [(2, 0), (1, 0)]
    none = where("x", "==", "")
    assert units(client.get_range(table.name, "FORWARD", K, key(2), column_filter=none)) == (2, 0)
    assert units(table.delete(K)) == (0, 1)
