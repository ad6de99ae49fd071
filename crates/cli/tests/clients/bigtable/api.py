"""Calls made of Google's own messages, with none of its client's checks or retries."""

import time
import uuid
from contextlib import contextmanager

import grpc
import pytest
from google.cloud import bigtable_admin_v2, bigtable_v2
from google.longrunning.operations_pb2 import Operation
from google.protobuf.empty_pb2 import Empty

INSTANCE = "projects/p/instances/i"
DATA = "/google.bigtable.v2.Bigtable/"
TABLES = "/google.bigtable.admin.v2.BigtableTableAdmin/"
INSTANCES = "/google.bigtable.admin.v2.BigtableInstanceAdmin/"
ANSWERS = {
    "CreateTable": bigtable_admin_v2.Table.pb(),
    "GetTable": bigtable_admin_v2.Table.pb(),
    "ModifyColumnFamilies": bigtable_admin_v2.Table.pb(),
    "GetInstance": bigtable_admin_v2.Instance.pb(),
    "UpdateTable": Operation,
    "CreateInstance": Operation,
}
INT64 = {"int64_type": {"encoding": {"big_endian_bytes": {}}}}


class Api:
    def __init__(self, host, credentials=None, options=()):
        # The limit on responses stays at gRPC's 4 MiB.
        options = [("grpc.max_send_message_length", -1), *options]
        if credentials:
            self.channel = grpc.secure_channel(host, credentials, options)
        else:
            self.channel = grpc.insecure_channel(host, options)

    def stream(self, method, metadata=(), **fields):
        """Every response."""
        service, module = TABLES, bigtable_admin_v2
        if hasattr(bigtable_v2, f"{method}Request"):
            service, module = DATA, bigtable_v2
        elif "Instance" in method or "Cluster" in method:
            service = INSTANCES
        request = getattr(module, f"{method}Request")
        response = getattr(module, f"{method}Response", None)
        response = response.pb() if response else ANSWERS.get(method, Empty)
        call = self.channel.unary_stream(service + method, request.serialize, response.FromString)
        return call(request(fields), metadata=metadata, timeout=120)

    def call(self, method, metadata=(), **fields):
        [response] = self.stream(method, metadata, **fields)
        return response

    def table(self, families=None, parent=INSTANCE, splits=(), **fields):
        table = {"column_families": {"f": {}, "g": {}} if families is None else families, **fields}
        splits = [{"key": key} for key in splits]
        made = self.call(
            "CreateTable",
            parent=parent,
            table_id=uuid.uuid4().hex,
            table=table,
            initial_splits=splits,
        )
        return Table(self, made.name)


class Table:
    def __init__(self, api, name):
        self.api, self.name = api, name

    def admin(self, method, **fields):
        return self.api.call(method, name=self.name, **fields)

    def stream(self, method, **fields):
        return list(self.api.stream(method, table_name=self.name, **fields))

    def mutate(self, key, *mutations, **fields):
        self.stream("MutateRow", row_key=key, mutations=mutations, **fields)

    def bulk(self, *entries):
        """Each entry's code. An entry is a key and its mutations."""
        entries = [{"row_key": key, "mutations": mutations} for key, *mutations in entries]
        results = [it for part in self.stream("MutateRows", entries=entries) for it in part.entries]
        assert [it.index for it in results] == list(range(len(entries)))
        assert all(it.HasField("status") for it in results)
        return [it.status.code for it in results]

    def modify(self, key, *rules):
        """The resulting cells. A rule is a qualifier of `f`, and a number or bytes."""
        field = {int: "increment_amount", bytes: "append_value"}
        rules = [
            {"family_name": "f", "column_qualifier": q, field[type(by)]: by} for q, by in rules
        ]
        [answer] = self.stream("ReadModifyWriteRow", row_key=key, rules=rules)
        assert answer.row.key == key
        columns = [column for family in answer.row.families for column in family.columns]
        return [
            (it.qualifier, cell.value, cell.timestamp_micros) for it in columns for cell in it.cells
        ]

    def check(self, key, predicate=None, then=(), otherwise=()):
        [answer] = self.stream(
            "CheckAndMutateRow",
            row_key=key,
            predicate_filter=predicate,
            true_mutations=then,
            false_mutations=otherwise,
        )
        return answer.predicate_matched

    def read(self, **fields):
        return list(cells_of(self.stream("ReadRows", **fields)))

    def values(self, filter=None, **fields):
        return [cell["value"] for cell in self.read(filter=filter, **fields)]

    def keys(self, **fields):
        return b" ".join(dict.fromkeys(cell["key"] for cell in self.read(**fields)))


def cells_of(responses):
    """Joins chunks, and holds them to the rules that clients enforce."""
    key = family = qualifier = cell = None
    for chunk in (chunk for response in responses for chunk in response.chunks):
        assert not chunk.reset_row
        if cell is None:
            if key is None:
                assert chunk.row_key and chunk.HasField("family_name")
                key = chunk.row_key
            assert chunk.row_key in (b"", key)
            if chunk.HasField("family_name"):
                assert chunk.HasField("qualifier")
                family = chunk.family_name.value
            qualifier = chunk.qualifier.value if chunk.HasField("qualifier") else qualifier
            cell = {"key": key, "family": family, "qualifier": qualifier}
            cell |= {"time": chunk.timestamp_micros, "labels": list(chunk.labels)}
            pieces, size = [], chunk.value_size or len(chunk.value)
            assert chunk.value or not chunk.value_size
        else:
            assert {field.name for field, _ in chunk.ListFields()} <= {
                "value",
                "value_size",
                "commit_row",
            }
        pieces.append(chunk.value)
        if chunk.value_size:
            assert chunk.value_size == size and not chunk.commit_row
            continue
        assert sum(map(len, pieces)) == size
        yield cell | {"value": b"".join(pieces)}
        cell, key = None, None if chunk.commit_row else key
    assert key is None


def put(value=b"v", qualifier=b"q", at=1000, family="f"):
    cell = {"family_name": family, "column_qualifier": qualifier, "timestamp_micros": at}
    return {"set_cell": cell | {"value": value}}


def delete(qualifier=b"q", start=None, end=0):
    times = None if start is None else between(start, end)
    column = {"family_name": "f", "column_qualifier": qualifier, "time_range": times}
    return {"delete_from_column": column}


def between(start, end):
    return {"start_timestamp_micros": start, "end_timestamp_micros": end}


def fold(family, input, at=1000, kind="add_to_cell"):
    input = {"int_value": input} if isinstance(input, int) else input
    address = {"column_qualifier": {"raw_value": b"q"}, "timestamp": {"raw_timestamp_micros": at}}
    return {kind: {"family_name": family, "input": input, **address}}


def aggregate(kind, input_type=INT64):
    return {"value_type": {"aggregate_type": {"input_type": input_type, kind: {}}}}


def int64(number):
    return number.to_bytes(8, "big", signed=True)


def ago(seconds):
    return int((time.time() - seconds) * 1000) * 1000


@contextmanager
def refused(code="INVALID_ARGUMENT", words=""):
    with pytest.raises(grpc.RpcError) as caught:
        yield caught
    assert (caught.value.code().name, words in caught.value.details()) == (code, True), caught.value
