"""Tables, their keys and their options."""

import time

import pytest

import tablestore as ots
from sdk import EXISTS, KEY, MAX, MIN, Table, add_item, key, now, refused, where
from serving import widerow

AUTOMATIC = [("user", "STRING"), ("id", "INTEGER", ots.PK_AUTO_INCR)]


def test_a_table_is_made_described_updated_and_deleted(client):
    table = Table.create(client, defined=[("age", "INTEGER")], time_to_live=90_000, max_version=2)
    assert table.name in client.list_table()
    with refused("Requested table already exists.", "OTSObjectAlreadyExist", 409):
        Table.create(client, name=table.name)
    client.update_table(
        table.name,
        ots.TableOptions(None, 5, None),
        ots.ReservedThroughput(ots.CapacityUnit(7, None)),
    )
    found = client.describe_table(table.name)
    options, units = found.table_options, found.reserved_throughput_details.capacity_unit
    assert (found.table_meta.schema_of_primary_key, found.table_meta.defined_columns) == (
        KEY,
        [("age", "INTEGER")],
    )
    assert (options.time_to_live, options.max_version, options.max_time_deviation) == (
        90_000,
        5,
        86_400,
    )
    assert (units.read, units.write) == (7, 0)

    table.put(key(1))
    assert client.list_search_index(table.name) == []
    client.delete_table(table.name)
    for call in [client.describe_table, client.delete_table, lambda _: table.get(key(1))]:
        with refused("Requested table does not exist.", "OTSObjectNotExist", 404):
            call(table.name)
    assert Table.create(client, name=table.name).get(key(1)) is None


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "9lives"}, "Invalid table name: '9lives'."),
        ({"name": "x" * 256}, "Invalid table name"),
        ({"key": [("a-b", "STRING")]}, "Invalid column name: 'a-b'."),
        ({"key": [("a", "STRING")] * 2}, "Duplicated primary key name: 'a'."),
        ({"key": []}, "The number of primary key columns must be in range: [1, 4]."),
        ({"key": [(it, "STRING") for it in "abcde"]}, "must be in range: [1, 4]."),
        ({"key": AUTOMATIC[1:]}, "AUTO_INCREMENT"),
        ({"defined": [(f"c{n}", "STRING") for n in range(33)]}, "predefined"),
        ({"time_to_live": 0}, "time_to_live"),
        ({"time_to_live": -2}, "time_to_live"),
        ({"max_version": 0}, "max_versions"),
        ({"indexes": [ots.SecondaryIndexMeta("i", ["id"], [])]}, "does not support"),
    ],
)
def test_bad_tables(client, options, words):
    before = client.list_table()
    with refused(words):
        Table.create(client, **options)
    assert client.list_table() == before


def test_keys_must_fit_the_schema(table):
    for wrong, words in [
        ([("user", "a")], "Validate PK size fail. Input: 1, Meta: 2."),
        (key(1)[::-1], "Validate PK name fail. Input: id, Meta: user."),
        (key("1"), "Validate PK type fail"),
    ]:
        for call in (table.put, table.get, table.delete):
            with refused(words, "OTSInvalidPK"):
                call(wrong)
    table.put(key(1, "x" * 1024))
    for wrong in [key(1, "x" * 1025), key(MIN), key(ots.PK_AUTO_INCR)]:
        with refused():
            table.put(wrong)


def test_keys_sort_by_type(client):
    table = Table.create(client, [("s", "STRING"), ("i", "INTEGER"), ("b", "BINARY")])
    keys = [
        (s, i, bytearray(b))
        for s in ("", "a", "a\0", "é")
        for i in (-(2**63), -1, 2)
        for b in (b"", b"\0", b"\xff")
    ]
    for values in keys[::-1]:
        table.put(list(zip("sib", values, strict=True)))
    assert table.range([(it, MIN) for it in "sib"], [(it, MAX) for it in "sib"]) == (keys, None)


def test_auto_increment(client):
    table = Table.create(client, AUTOMATIC)
    placeholder = key(ots.PK_AUTO_INCR)
    made = [
        table.put(placeholder, ("v", v), return_type=ots.ReturnType.RT_PK)[1].primary_key
        for v in range(3)
    ]
    assert [table.get(it) for it in made] == [[("v", v)] for v in range(3)]
    assert table.batch(add_item(placeholder), add_item(placeholder)) == [None, None]
    table.update(made[0], EXISTS, put=[("x", 1)])
    rows, _ = table.range(key(MIN), key(MAX))
    assert len(rows) == 5 and [key(number) for _, number in rows[:3]] == made
    for call in [
        table.get,
        table.delete,
        lambda it: table.put(it, condition=ots.Condition("IGNORE", where("x", "==", 1))),
        lambda it: client.start_local_transaction(table.name, it[:1]),
    ]:
        with refused():
            call(placeholder)


def test_ttl_and_the_version_offset(client):
    table = Table.create(client, time_to_live=2, max_time_deviation=100)
    for millis in (now() - 5000, now() + 101_000, -1):
        with refused("timestamp"):
            table.put(key(1), ("x", 1, millis))
    table.put(key(1), ("brief", 1), ("later", 2, now() + 60_000))
    table.put(key(2))
    assert table.get(key(2)) == []
    time.sleep(2.1)
    assert (table.get(key(1)), table.get(key(2))) == ([("later", 2)], None)


def test_updates_can_be_forbidden(client):
    table = Table.create(client, allow_update=False)
    table.put(key(1), ("n", 1))
    for call in [
        lambda: table.update(key(1), put=[("n", 2)]),
        lambda: table.batch(add_item(key(1))),
    ]:
        with refused("does not allow updates"):
            call()
    table.delete(key(1))


def test_the_command_line_reads_the_table(server, table):
    table.put(key(-42, "ada#1"), ("city", "London"))
    table.put(key(7, "bob"))
    assert table.name in widerow("--db", server.db, "tables").split()
    for command in [("get", table.name, "ada%231#-42"), ("scan", table.name, "--prefix", "ada")]:
        shown = widerow("--db", server.db, *command)
        assert shown.startswith("ada%231#-42\n  attr:city") and "bob" not in shown
