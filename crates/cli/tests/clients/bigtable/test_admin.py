"""Tables, instances, and what is not served."""

import pytest
from google.cloud.bigtable_admin_v2 import GcRule
from google.cloud.bigtable_admin_v2 import Table as TableMessage

from api import DATA, INSTANCE, INSTANCES, TABLES, Api, Table, aggregate, int64, put, refused
from serving import Server, widerow


def test_a_table_is_described_as_it_was_made(api):
    age = {"max_age": {"seconds": 5, "nanos": 1000}}
    families = {
        "f": {
            "gc_rule": {
                "union": {"rules": [{"intersection": {"rules": [age]}}, {"max_num_versions": 2}]}
            }
        }
    }
    table = api.table(families)
    expected = TableMessage.pb(
        TableMessage(name=table.name, column_families=families, granularity=1)
    )
    assert table.admin("GetTable") == expected
    assert [field.name for field, _ in table.admin("GetTable", view=1).ListFields()] == ["name"]
    for view in ("REPLICATION_VIEW", "ENCRYPTION_VIEW", "FULL"):
        [cluster] = table.admin("GetTable", view=view).cluster_states.values()
        assert cluster.replication_state == TableMessage.ClusterState.ReplicationState.READY


def test_names_and_rules_are_checked(api):
    api.call("CreateTable", parent=INSTANCE, table_id="_a-." + "x" * 46)
    with refused("ALREADY_EXISTS"):
        api.call("CreateTable", parent=INSTANCE, table_id="_a-." + "x" * 46)
    for name in ["", "-a", ".a", "a b", "a/b", "x" * 51]:
        with refused():
            api.call("CreateTable", parent=INSTANCE, table_id=name)
    api.table({"-_.aZ9" + "x" * 58: {"gc_rule": {"max_age": {"nanos": 1_000_000}}}})
    # As messages they take 500 bytes and 501.
    fitting_rule, long_rule = (
        {"union": {"rules": [{"max_num_versions": n} for n in [1] * 122 + last]}}
        for last in ([1, 128], [128, 128])
    )
    assert GcRule.pb(GcRule(fitting_rule)).ByteSize() == 500
    api.table({"f": {"gc_rule": fitting_rule}})
    rules = [
        {"max_num_versions": 0},
        {"max_age": {"nanos": 999_999}},
        {"max_age": {"seconds": -1}},
        long_rule,
    ]
    for families in [
        {"": {}},
        {"a:b": {}},
        {"x" * 65: {}},
        {"f": aggregate("sum", {"bytes_type": {}})},
    ] + [{"f": {"gc_rule": it}} for it in rules]:
        with refused():
            api.table(families)


def test_tables_are_listed_by_instance_and_in_pages(api):
    parent = "projects/p/instances/paged"
    names = sorted(api.table(parent=parent).name for _ in range(5))
    api.table(parent="projects/other/instances/paged")
    pages, token = [], ""
    while token or not pages:
        page = api.call("ListTables", parent=parent, page_size=2, page_token=token)
        assert not any(it.column_families for it in page.tables)
        pages, token = [*pages, [it.name for it in page.tables]], page.next_page_token
    assert pages == [names[:2], names[2:4], names[4:]]
    assert all(it.column_families for it in api.call("ListTables", parent=parent, view=2).tables)
    for fields in [{"page_size": -1}, {"page_token": "nonsense"}]:
        with refused():
            api.call("ListTables", parent=parent, **fields)


def test_the_default_instance_holds_the_plain_tables(api, server):
    table = api.table(parent="projects/a/instances/default")
    plain = table.name.split("/")[-1]
    widerow("--db", f"grpc://{server.host}", "incr", plain, "k", "f:n", "7")
    assert Table(api, table.name.replace("projects/a", "projects/b")).values() == [int64(7)]
    assert '"value":7' in widerow("--db", server.db, "get", plain, "k", "--json")
    with refused("NOT_FOUND"):
        Table(api, f"{INSTANCE}/tables/{plain}").read()


def test_a_deleted_table_is_gone_for_every_call_and_starts_empty_again(api, table):
    table.mutate(b"k", put())
    table.admin("DeleteTable")
    for call in [
        table.read,
        lambda: table.mutate(b"k", put()),
        lambda: table.bulk((b"k", put())),
        lambda: table.check(b"k", then=[put()]),
        lambda: table.modify(b"k", (b"q", 1)),
        lambda: table.stream("SampleRowKeys"),
        *[
            lambda it=it: table.admin(it)
            for it in (
                "GetTable",
                "DeleteTable",
                "ModifyColumnFamilies",
                "DropRowRange",
                "GenerateConsistencyToken",
                "CheckConsistency",
            )
        ],
    ]:
        with refused("NOT_FOUND"):
            call()
    api.call(
        "CreateTable",
        parent=INSTANCE,
        table_id=table.name.split("/")[-1],
        table={"column_families": {"f": {}}},
    )
    assert table.read() == []


def test_families_change_in_order_and_all_or_nothing(table):
    def modify(*modifications):
        return table.admin("ModifyColumnFamilies", modifications=modifications)

    table.mutate(b"k", put(b"f"), put(b"g", family="g"))
    drop, create = {"id": "f", "drop": True}, {"id": "f", "create": {}}
    for code, bad in [
        ("ALREADY_EXISTS", {"id": "g", "create": {}}),
        ("NOT_FOUND", {"id": "f", "update": {}}),
        ("NOT_FOUND", {"id": "missing", "drop": True}),
        ("INVALID_ARGUMENT", {"id": "g", "update": {}, "update_mask": {"paths": ["value_type"]}}),
        ("INVALID_ARGUMENT", {"id": "g"}),
    ]:
        with refused(code):
            modify(drop, bad)
    assert table.values() == [b"f", b"g"]
    changed = modify(drop, create, {"id": "f", "update": {"gc_rule": {"max_num_versions": 3}}})
    assert (changed.column_families["f"].gc_rule.max_num_versions, changed.granularity) == (3, 1)
    assert table.values() == [b"g"]


def test_dropping_rows(table):
    table.bulk(*[(key, put()) for key in (b"a", b"a\xff", b"a\xff\xff", b"b", b"\xff\xff")])
    for fields in [{}, {"row_key_prefix": b""}]:
        with refused():
            table.admin("DropRowRange", **fields)
    for fields in [
        {"delete_all_data_from_table": False},
        {"row_key_prefix": b"a\xff"},
        {"row_key_prefix": b"\xff"},
    ]:
        table.admin("DropRowRange", **fields)
    assert table.keys() == b"a b"
    table.admin("DropRowRange", delete_all_data_from_table=True)
    table.mutate(b"a", put(at=0))
    assert [it["time"] for it in table.read()] == [0]


def test_consistency(api, table):
    token = table.admin("GenerateConsistencyToken").consistency_token
    assert table.admin("CheckConsistency", consistency_token=token).consistent
    with refused():
        api.table().admin("CheckConsistency", consistency_token=token)


def test_deletion_protection(api):
    table = api.table(deletion_protection=True)

    def update(*paths, **fields):
        return api.call(
            "UpdateTable", table={"name": table.name, **fields}, update_mask={"paths": paths}
        )

    update("change_stream_config")
    with refused("FAILED_PRECONDITION"):
        table.admin("DeleteTable")
    with refused("FAILED_PRECONDITION"):
        table.admin("ModifyColumnFamilies", modifications=[{"id": "f", "drop": True}])
    table.mutate(b"k", {"delete_from_row": {}})
    table.admin("DropRowRange", row_key_prefix=b"k")
    for paths in [(), ("*",), ("granularity",)]:
        with refused():
            update(*paths)
    with refused("UNIMPLEMENTED"):
        update("column_families")
    with refused("UNIMPLEMENTED"):
        update(
            "change_stream_config", change_stream_config={"retention_period": {"seconds": 86400}}
        )
    operation, result = update("deletion_protection"), TableMessage.pb()()
    assert operation.done and operation.name and operation.response.Unpack(result)
    assert (
        operation.metadata.type_url.endswith("UpdateTableMetadata")
        and not result.deletion_protection
    )
    table.admin("DeleteTable")


def test_instances(api):
    made = api.call(
        "CreateInstance",
        parent="projects/new",
        instance_id="made",
        instance={"display_name": "Made"},
    )
    api.table(parent="projects/new/instances/used")
    listed = api.call("ListInstances", parent="projects/new").instances
    assert made.done and [it.display_name for it in listed] == ["default", "Made", "used"]
    assert not api.call("ListTables", parent="projects/new/instances/made").tables
    assert api.call("GetInstance", name="projects/any/instances/any").state == 1
    assert len(api.call("ListClusters", parent=INSTANCE).clusters) == 1
    api.call("PingAndWarm", name=INSTANCE)


@pytest.mark.parametrize(
    "path",
    [
        *[
            DATA + it
            for it in ("ReadChangeStream", "ExecuteQuery", "OpenTable", "GetClientConfiguration")
        ],
        *[
            TABLES + it
            for it in ("ListBackups", "CreateAuthorizedView", "GetIamPolicy", "UndeleteTable")
        ],
        INSTANCES + "ListAppProfiles",
        "/nonsense/ReadRows",
    ],
)
def test_other_methods_are_unimplemented(api, path):
    with refused("UNIMPLEMENTED"):
        api.channel.unary_unary(path)(b"")


def test_other_settings_are_not_ignored(api):
    for fields in [
        {"change_stream_config": {}},
        {"row_key_schema": {}},
        {"automated_backup_policy": {}},
    ]:
        with refused("UNIMPLEMENTED"):
            api.table(**fields)
    with refused("UNIMPLEMENTED"):
        api.table({"f": aggregate("hllpp_unique_count")})


def test_settings_outlast_a_restart(tmp_path):
    with Server(tmp_path, "bigtable") as server:
        name = Api(server.host).table(splits=[b"m"], deletion_protection=True).name
        server.kill()
        server.start()
        table = Table(Api(server.host), name)
        assert [it.row_key for it in table.stream("SampleRowKeys")] == [b"m", b""]
        with refused("FAILED_PRECONDITION"):
            table.admin("DeleteTable")


def test_updates_of_what_is_missing_or_not_served(api, table):
    def update(name, path, **fields):
        api.call("UpdateTable", table={"name": name, **fields}, update_mask={"paths": [path]})

    with refused("NOT_FOUND"):
        update(table.name + "x", "deletion_protection")
    with refused("UNIMPLEMENTED"):
        update(table.name, "row_key_schema", row_key_schema={})
    with refused("UNIMPLEMENTED"):
        api.table(tiered_storage_config={"infrequent_access": {}})
    with refused():
        api.table(splits=[b"%04d" % n * 1000 for n in range(600)])
