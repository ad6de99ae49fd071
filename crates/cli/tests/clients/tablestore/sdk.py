"""Short forms of the Python SDK's calls."""

import time
import uuid
from contextlib import contextmanager
from unittest import mock

import pytest

import tablestore as ots

IGNORE, EXISTS, IS_ABSENT = (
    ots.Condition(it) for it in ("IGNORE", "EXPECT_EXIST", "EXPECT_NOT_EXIST")
)
KEY = [("user", "STRING"), ("id", "INTEGER")]
MIN, MAX = ots.INF_MIN, ots.INF_MAX


def connect(server, key_id="test", secret="widerow", **options):
    policy = ots.NoRetryPolicy()
    return ots.OTSClient(
        f"http://{server.host}", key_id, secret, "demo", retry_policy=policy, **options
    )


def key(number, user="a"):
    return [("user", user), ("id", number)]


def now():
    return int(time.time() * 1000)


def where(column, comparator, value, **options):
    comparator = ["==", "!=", ">", ">=", "<", "<="].index(comparator)
    return ots.SingleColumnCondition(column, value, comparator, **options)


def combine(operator, *members):
    combined = ots.CompositeColumnCondition(getattr(ots.LogicalOperator, operator))
    for member in members:
        combined.add_sub_condition(member)
    return combined


class Table:
    def __init__(self, client, name):
        self.client, self.name = client, name

    @classmethod
    def create(cls, client, key=KEY, name=None, defined=None, indexes=None, **options):
        name = "t" + uuid.uuid4().hex if name is None else name
        throughput = ots.ReservedThroughput(ots.CapacityUnit(0, 0))
        client.create_table(
            ots.TableMeta(name, key, defined), ots.TableOptions(**options), throughput, indexes
        )
        return cls(client, name)

    def put(self, key, *cells, condition=IGNORE, **options):
        return self.client.put_row(self.name, ots.Row(key, list(cells)), condition, **options)

    def update(self, key, condition=IGNORE, transaction_id=None, **changes):
        row = ots.Row(key, {kind.upper(): cells for kind, cells in changes.items()})
        return self.client.update_row(self.name, row, condition, transaction_id=transaction_id)

    def delete(self, key, condition=IGNORE, **options):
        return self.client.delete_row(self.name, ots.Row(key), condition, **options)

    def get(self, key, **options):
        """The cells, without their timestamps. None for no row."""
        _, row, _ = self.client.get_row(self.name, key, **options)
        return row and [cell[:2] for cell in row.attribute_columns]

    def range(self, start, end, direction="FORWARD", **options):
        """The rows' keys as tuples, and the next key."""
        _, next_key, rows, _ = self.client.get_range(self.name, direction, start, end, **options)
        return [tuple(value for _, value in row.primary_key) for row in rows], next_key

    def batch(self, *items, transaction_id=None):
        """Each item's error code, or None."""
        request = ots.BatchWriteRowRequest()
        request.add(ots.TableInBatchWriteRowItem(self.name, list(items)))
        request.set_transaction_id(transaction_id)
        answer = self.client.batch_write_row(request)
        results = {
            ots.PutRowItem: iter(answer.get_put_by_table(self.name)),
            ots.UpdateRowItem: iter(answer.get_update_by_table(self.name)),
            ots.DeleteRowItem: iter(answer.get_delete_by_table(self.name)),
        }
        return [next(results[type(item)]).error_code or None for item in items]


def put_item(key, *cells, condition=IGNORE):
    return ots.PutRowItem(ots.Row(key, list(cells)), condition)


def add_item(key, column="n", amount=1):
    return ots.UpdateRowItem(ots.Row(key, {"INCREMENT": [(column, amount)]}), IGNORE)


def send(client, operation, body, method="POST", **headers):
    """A request that the SDK signs, but would never build."""
    context = ots.auth.RequestContext(client.credentials_provider.get_credentials())
    path = f"/{operation}"
    signed = client.protocol._make_request_headers(body, path, client._signer, context)
    signed = {name: value for name, value in (signed | headers).items() if value is not None}
    if set(headers) - {"x-ots-signature"} and "x-ots-signature" in signed:
        del signed["x-ots-signature"]
        client._signer.make_request_signature_and_add_headers(path, signed, context)
    return client.connection.pool.urlopen(
        method, client.connection.host + path, body=body, headers=signed
    )


def altered(client, method="POST", **more):
    """A ListTable that is changed on its way. Unlike with `send`, the SDK reads the answer."""
    urlopen = client.connection.pool.urlopen

    def alter(_, url, headers, **options):
        return urlopen(method, url, headers=headers | more, **options)

    with mock.patch.object(client.connection.pool, "urlopen", alter):
        client.list_table()


@contextmanager
def refused(words="", code="OTSParameterInvalid", status=400):
    with pytest.raises(ots.OTSServiceError) as caught:
        yield
    error = caught.value
    assert (error.http_status, error.code, words in error.message) == (status, code, True), error


def condition_fails():
    return refused("Condition check failed.", "OTSConditionCheckFail", 403)


def conflicts():
    return refused("Data is being modified by the other request.", "OTSRowOperationConflict", 409)
