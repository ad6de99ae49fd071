"""Timestamps, mutations, aggregates, counters and conditions."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from api import Api, Table, aggregate, ago, delete, fold, int64, put, refused
from serving import Server

MIB = 1 << 20
NOT_FOUND = 5


def test_timestamps(table):
    before = ago(0)
    table.mutate(b"k", put(b"a", b"a", -1), put(b"b", b"b", -1), put(at=0), put(at=2**63 - 808))
    rounded = put(qualifier=b"r", at=1999) | {"timestamp_origin": "CLIENT_AUTO_GENERATED"}
    table.mutate(b"k", rounded)
    now, same, *others = [cell["time"] for cell in table.read()]
    assert before <= now == same <= ago(0) and now % 1000 == 0
    assert others == [9223372036854775000, 0, 1000]
    with refused(words="Timestamp granularity mismatch"):
        table.mutate(b"k", put(at=1001))
    with refused():
        table.mutate(b"k", put(at=-1000))


def test_a_table_of_microseconds_keeps_them(api):
    table = api.table(granularity=2)
    table.mutate(b"k", put(at=1001), put(at=1002))
    assert [cell["time"] for cell in table.read()] == [1002, 1001]
    assert table.admin("GetTable").granularity == 2


def test_mutations_apply_in_order(table):
    table.mutate(b"k", *[put(b"%d" % n, at=n * 1000) for n in (1, 2, 3)], put(b"g", family="g"))
    for mutations, left in [
        ([put(b"x", at=3000)], b"x21g"),
        ([delete(start=2000, end=3000)], b"x1g"),
        ([delete(start=3000, end=3000), delete(b"absent")], b"x1g"),
        ([delete(start=1001)], b"1g"),
        ([delete(), put(b"older", at=0)], b"olderg"),
        ([put(), {"delete_from_family": {"family_name": "f"}}], b"g"),
        ([{"delete_from_row": {}}] * 2, b""),
    ]:
        table.mutate(b"k", *mutations)
        assert b"".join(table.values()) == left


@pytest.mark.parametrize(
    ("bad", "code", "words"),
    [
        (put(family="missing"), "NOT_FOUND", "Requested column family not found"),
        ({"delete_from_family": {"family_name": "missing"}}, "NOT_FOUND", "family not found"),
        ({}, "INVALID_ARGUMENT", ""),
        (delete(start=2000, end=1000), "INVALID_ARGUMENT", ""),
        (put(qualifier=bytes(16385)), "INVALID_ARGUMENT", ""),
        (fold("f", 1), "INVALID_ARGUMENT", ""),
    ],
)
def test_a_failed_mutation_changes_nothing(table, bad, code, words):
    with refused(code, words):
        table.mutate(b"k", put(), bad)
    assert table.read() == []


def test_keys_and_lists_may_not_be_empty(table):
    for call in [
        lambda key: table.mutate(key, put()),
        lambda key: table.bulk((key, put())),
        lambda key: table.check(key, then=[put()]),
        lambda key: table.modify(key, (b"n", 1)),
    ]:
        with refused(words="Row keys must be non-empty"):
            call(b"")
        with refused():
            call(bytes(4097))
        call(bytes(4096))
    for call in [table.mutate, table.check, lambda key: table.bulk((key,)), lambda _: table.bulk()]:
        with refused(words="No mutations provided"):
            call(b"k")
    with refused():
        table.modify(b"k")


def test_limits_of_size(table):
    table.mutate(b"k", put(bytes(100 * MIB), bytes(16384)))
    assert table.values() == [bytes(100 * MIB)]
    for sizes in [[100 * MIB + 1], [67 * MIB] * 3, [86 * MIB] * 3]:
        with refused():
            table.mutate(b"other", *[put(bytes(size)) for size in sizes])
    table.admin("DeleteTable")


def test_limits_of_number(table):
    most = [{"delete_from_row": {}}] * 100_000
    table.mutate(b"k", *most)
    table.check(b"k", then=most, otherwise=most)
    for call in [
        lambda: table.mutate(b"k", *most, put()),
        lambda: table.check(b"k", then=[*most, put()]),
        lambda: table.bulk((b"a", *most), (b"b", put())),
        lambda: table.modify(b"k", *[(b"n", 1)] * 100_001),
    ]:
        with refused(words="100000"):
            call()


def test_bulk_entries_fail_alone_unless_one_is_malformed(table):
    good, unknown = (b"a", put()), (b"b", put(), put(family="missing"))
    assert table.bulk(good, unknown, (b"a", put(b"later"))) == [0, NOT_FOUND, 0]
    for malformed in [(b"c", put(at=1)), (b"", put())]:
        with refused():
            table.bulk((b"d", put()), malformed)
    assert table.values() == [b"later"]
    assert table.bulk(*[(b"%d" % n, put()) for n in range(2500)]) == [0] * 2500


def test_aggregates(api):
    table = api.table({"max": aggregate("max_"), "min": aggregate("min_"), "sum": aggregate("sum")})
    for number in (5, -7, 3):
        table.mutate(b"k", *[fold(family, number) for family in ("max", "min", "sum")])
    assert table.values() == [int64(5), int64(-7), int64(1)]
    for state in [{"bytes_value": int64(10)}, {"raw_value": int64(100)}, {}]:
        table.mutate(b"k", fold("sum", state, kind="merge_to_cell"))
    table.mutate(b"k", fold("sum", 2**63 - 1, at=2000), fold("sum", 1, at=2000))
    assert table.values()[2:] == [int64(-(2**63)), int64(111)]
    table.mutate(b"k", {"delete_from_row": {}}, fold("min", 9))
    assert table.values() == [int64(9)]

    rule = {"family_name": "sum", "column_qualifier": b"q", "increment_amount": 1}
    with refused():
        table.stream("ReadModifyWriteRow", row_key=b"k", rules=[rule])
    wrong = [{"string_value": "1"}, {"bytes_value": b"short"}, {}]
    for bad in [put(family="sum"), fold("sum", 1, at=-1), fold("sum", 1, at=1)] + [
        fold("sum", it) for it in wrong
    ]:
        with refused():
            table.mutate(b"k", bad)
    described = table.admin("GetTable").column_families["sum"].value_type.aggregate_type
    assert described.state_type == described.input_type and described.HasField("sum")


def test_an_idempotency_token_outlasts_a_kill(tmp_path):
    with Server(tmp_path, "bigtable") as server:
        table = Api(server.host).table({"sum": aggregate("sum")})
        entry = {
            "row_key": b"k",
            "mutations": [fold("sum", 1)],
            "idempotency": {"token": b"12345678"},
        }
        table.stream("MutateRow", **entry)
        server.kill()
        server.start()
        table = Table(Api(server.host), table.name)
        table.stream("MutateRow", **entry)
        table.stream("MutateRows", entries=[entry, entry | {"idempotency": {"token": b"another!"}}])
        with refused():
            table.mutate(b"k", fold("sum", 1), idempotency={"token": b"short"})
        stale = {"token": b"too late", "start_time": {"seconds": int(time.time()) - 1000}}
        with refused("FAILED_PRECONDITION"):
            table.mutate(b"k", fold("sum", 1), idempotency=stale)
        assert table.values() == [int64(2)]


def test_read_modify_write(table):
    ahead = ago(-3600)
    table.mutate(
        b"k", put(int64(2**63 - 1), b"max"), put(b"x", b"ahead", ahead), put(b"", b"empty")
    )
    rules = [(b"n", 5), (b"max", 1), (b"n", -7), (b"s", b"1234"), (b"s", b"5678"), (b"s", 1)]
    cells = table.modify(b"k", *rules, (b"ahead", b"y"), (b"n", b"!"))
    assert [cell[:2] for cell in cells] == [
        (b"ahead", b"xy"),
        (b"max", int64(-(2**63))),
        (b"n", int64(-2) + b"!"),
        (b"s", b"12345679"),
    ]
    assert cells[0][2] == ahead and ago(60) < cells[1][2] <= ago(0)
    before = table.read()
    assert [it["qualifier"] for it in before] == [b"ahead", b"empty", b"max", b"max", b"n", b"s"]
    for qualifier in (b"empty", b"n"):
        with refused("FAILED_PRECONDITION"):
            table.modify(b"k", (b"other", 1), (qualifier, 1))
    assert table.read() == before


def test_check_and_mutate(table):
    assert not table.check(
        b"k", {"pass_all_filter": True}, otherwise=[put(b"old"), put(b"new", at=2000)]
    )
    assert table.check(b"k", then=[delete(b"absent")], otherwise=[put(family="missing")])
    for predicate, matches in [
        ({"value_regex_filter": b"old"}, True),
        ({"strip_value_transformer": True}, True),
        ({"value_regex_filter": b"other"}, False),
    ]:
        assert (
            table.check(b"k", predicate, [put(b"yes", family="g")], [put(b"no", family="g")])
            == matches
        )
        assert table.values()[-1] == (b"yes" if matches else b"no")
    with refused():
        table.check(b"k", then=[put()], otherwise=[put(at=1)])
    with refused():
        table.check(b"absent", {"value_regex_filter": b"("}, [put()])


def test_rules_take_effect_at_once_and_for_good(api):
    hour, one = {"max_age": {"seconds": 3600}}, {"max_num_versions": 1}
    rules = {
        "f": hour,
        "both": {"intersection": {"rules": [hour, one]}},
        "either": {"union": {"rules": [hour, one]}},
        "none": {"union": {"rules": []}},
    }
    table = api.table({name: {"gc_rule": rule} for name, rule in rules.items()})
    for key, ages in [(b"a", (7200, 7300)), (b"b", (10, 20, 7200))]:
        table.mutate(
            key, *[put(int64(age), at=ago(age), family=it) for it in rules for age in ages]
        )

    def kept(family):
        return [int.from_bytes(it) for it in table.values({"family_name_regex_filter": family})]

    assert [kept(it) for it in rules] == [
        [10, 20],
        [7200, 10, 20],
        [10],
        [7200, 7300, 10, 20, 7200],
    ]
    only_f = {"family_name_regex_filter": "f"}
    assert table.keys(filter=only_f, rows_limit=1) == b"b"
    assert not table.check(b"a", only_f, [put()])
    assert table.modify(b"a", (b"q", 1))[0][1] == int64(1)
    with refused(words="1970"):
        table.mutate(b"a", put(at=0))
    for rule in (one, {}):
        table.admin(
            "ModifyColumnFamilies", modifications=[{"id": "none", "update": {"gc_rule": rule}}]
        )
        assert kept("none") == [7200, 10]
    newest = {"family_name": "either", "column_qualifier": b"q"}
    table.mutate(
        b"b", {"delete_from_column": newest | {"time_range": {"start_timestamp_micros": ago(15)}}}
    )
    assert kept("either") == []


def test_server_time_in_a_table_of_microseconds(api):
    table = api.table(granularity=2)
    times = [table.modify(b"k", (b"n", 1))[0][2] for _ in range(5)]
    for _ in range(5):
        table.mutate(b"s", put(at=-1))
    for found in (times, [cell["time"] for cell in table.read(rows={"row_keys": [b"s"]})]):
        assert len(set(found)) == 5 and any(it % 1000 for it in found)


def test_every_kind_of_write_needs_its_family(table):
    gone = {"family_name": "x", "column_qualifier": b"q"}
    null = fold("x", {}, kind="merge_to_cell")
    for bad in [{"delete_from_column": gone}, fold("x", 1), null]:
        with refused("NOT_FOUND"):
            table.mutate(b"k", bad)
    with refused("NOT_FOUND"):
        table.check(b"k", otherwise=[put(family="x")])
    with refused("NOT_FOUND"):
        table.stream("ReadModifyWriteRow", row_key=b"k", rules=[gone | {"increment_amount": 1}])
    with refused():
        table.mutate(b"k", fold("f", {"bytes_value": int64(1)}, kind="merge_to_cell"))
    with refused():
        table.check(b"k", otherwise=[put()] * 100_001)
    assert table.read() == []


def test_merges_rules_and_tokens_on_aggregates(api):
    newest = {"gc_rule": {"max_num_versions": 1}}
    table = api.table({"max": aggregate("max_") | newest, "min": aggregate("min_")})
    for at, number in [(1000, 9), (2000, 3), (2000, 5)]:
        state = {"bytes_value": int64(number)}
        table.mutate(b"k", *[fold(it, state, at, "merge_to_cell") for it in ("max", "min")])
    assert table.values() == [int64(5), int64(3), int64(9)]
    for key in (b"a", b"b"):
        table.mutate(key, fold("min", 1), idempotency={"token": b"12345678"})
    assert table.keys() == b"a b k"


def test_a_reply_has_each_family(table):
    rules = [{"family_name": it, "column_qualifier": b"n", "increment_amount": 1} for it in "gf"]
    [answer] = table.stream("ReadModifyWriteRow", row_key=b"k", rules=rules)
    assert [family.name for family in answer.row.families] == ["f", "g"]


def test_nested_rules(api):
    old = {"intersection": {"rules": [{"max_age": {"seconds": 60}}, {"max_num_versions": 1}]}}
    table = api.table({"f": {"gc_rule": {"union": {"rules": [old, {"max_num_versions": 2}]}}}})
    for key, ages in [(b"new", (1, 2, 3)), (b"old", (100, 200))]:
        table.mutate(key, *[put(b"%d" % age, at=ago(age)) for age in ages])
    assert table.values() == [b"1", b"2", b"100"]


def test_one_claimant_wins_and_readers_see_whole_rows(table):
    def claim(number):
        cells = [put(b"%d" % number, b"%d" % column) for column in range(50)]
        is_taken = table.check(b"%d" % (number // 8), otherwise=cells)
        table.mutate(b"shared", *cells)
        assert len(set(table.values(rows={"row_keys": [b"shared"]}))) == 1
        return not is_taken

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(claim, range(160))) == 20


def test_a_call_that_can_never_fit_the_budget_is_not_told_to_retry(tmp_path):
    with Server(tmp_path, "bigtable", "--in-flight-mib", "16") as server:
        table = Api(server.host).table()
        with refused():
            table.mutate(b"k", put(bytes(15 * MIB)))
        table.mutate(b"k", put(bytes(10 * MIB)))
        for call in [table.read, lambda: table.modify(b"k", (b"q", b"x"))]:
            with refused("FAILED_PRECONDITION", "--in-flight-mib"):
                call()
