"""Local transactions, and atomicity under concurrency and kills."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from unittest import mock

import pytest

import tablestore as ots
from sdk import EXISTS, MAX, MIN, Table, add_item, conflicts, connect, key, put_item, refused, where
from serving import Server

PARTITION = [("user", "a")]


@pytest.mark.parametrize("commits", [True, False])
def test_only_the_transaction_sees_its_writes_until_it_commits(table, client, commits):
    table.put(key(1), ("n", 1))
    within = {"transaction_id": client.start_local_transaction(table.name, PARTITION)}
    table.update(key(1), increment=[("n", 1)], **within)
    table.put(key(2), **within)
    assert table.batch(put_item(key(3)), add_item(key(4)), **within) == [None, None]
    table.delete(key(3), **within)
    assert (table.get(key(1), **within), table.get(key(1))) == ([("n", 2)], [("n", 1)])
    pending = table.range(key(MIN), key(MAX), **within)
    assert pending == ([("a", 1), ("a", 2), ("a", 4)], None)

    for call in [
        lambda: table.put(key(9)),
        lambda: client.start_local_transaction(table.name, PARTITION),
    ]:
        with conflicts():
            call()
    assert table.batch(put_item(key(9)), put_item(key(9, "b"))) == ["OTSRowOperationConflict", None]
    (client.commit_transaction if commits else client.abort_transaction)(**within)
    assert table.range(key(MIN), key(MAX)) == (pending if commits else ([("a", 1)], None))
    with refused("", "OTSSessionNotExist", 404):
        client.commit_transaction(**within)
    table.put(key(9))


def test_a_commit_outlasts_the_expiry_of_what_it_read(client):
    table = Table.create(client, time_to_live=2)
    table.put(key(1), ("n", 5))
    time.sleep(1.2)
    within = {"transaction_id": client.start_local_transaction(table.name, PARTITION)}
    table.update(key(1), EXISTS, increment=[("n", 1)], **within)
    time.sleep(0.9)
    client.commit_transaction(**within)
    assert table.get(key(1)) == [("n", 6)]


def test_a_change_of_versions_ends_a_transaction(table, client):
    within = {"transaction_id": client.start_local_transaction(table.name, PARTITION)}
    table.put(key(1), **within)
    client.update_table(table.name, ots.TableOptions(max_version=5))
    for call in [lambda: table.get(key(1), **within), lambda: client.commit_transaction(**within)]:
        with refused("", "OTSSessionNotExist", 404):
            call()
    table.put(key(2))
    assert table.get(key(1)) is None


def test_a_write_whose_client_has_left_does_not_land_under_a_lock(server, table, client):
    requests = []
    with mock.patch.object(client.connection, "send_receive") as send_receive:
        send_receive.side_effect = lambda *request: requests.append(request) or 1 / 0
        with pytest.raises(ZeroDivisionError):
            table.update(key(1), increment=[("n", 1)])
    [(path, headers, body)] = requests
    for _ in range(100):
        with closing(HTTPConnection(server.host)) as connection:
            connection.request("POST", path, body, headers)
            time.sleep(0.0002)
        within = {"transaction_id": client.start_local_transaction(table.name, PARTITION)}
        before = table.get(key(1), **within)
        time.sleep(0.005)
        assert table.get(key(1), **within) == before
        client.abort_transaction(**within)
    assert before


def test_a_transaction_serves_one_request_at_a_time(server, table, client):
    # A large batch runs beside other requests, though not for long, so this may take some tries.
    rows = [put_item(key(n), *[(f"c{it}", it) for it in range(100)]) for n in range(200)]
    with ThreadPoolExecutor() as pool, refused("", "OTSSessionBusy", 409):
        for _ in range(50):
            within = {"transaction_id": client.start_local_transaction(table.name, PARTITION)}
            batch = pool.submit(table.batch, *rows, **within)
            while not batch.done():
                table.get(key(1), **within)
            batch.result()
            client.abort_transaction(**within)


def test_an_acknowledged_timestamp_is_never_far_ahead(server, table):
    def write(_):
        Table(connect(server), table.name).batch(*[put_item(key(1), ("n", 1))] * 200)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(write, range(12)))
    table.client.update_table(table.name, ots.TableOptions(max_version=1))
    table.update(key(1), put=[("n", 2)])
    assert table.get(key(1)) == [("n", 2)]


def test_a_refusal_leaves_the_transaction_open(table, client):
    with refused():
        client.start_local_transaction(table.name, key(1))
    with refused("TransactionID is invalid."):
        client.commit_transaction("nonsense")
    within = {"transaction_id": client.start_local_transaction(table.name, PARTITION)}
    for call in [
        lambda: table.put(key(1, "b"), **within),
        lambda: table.range(key(MIN), key(1, "b"), **within),
    ]:
        with refused("", "OTSDataOutOfRange"):
            call()
    large = ("x", "a" * (2 << 20))
    table.put(key(1), large, **within)
    with refused("", "OTSOutOfTransactionDataSizeLimit"):
        table.put(key(2), large, **within)
    client.commit_transaction(**within)
    assert table.range(key(MIN), key(MAX)) == ([("a", 1)], None)


def test_transactions_and_plain_increments_lose_nothing(client):
    table = Table.create(client)

    def add(in_transaction):
        while True:
            try:
                if not in_transaction:
                    return table.update(key(1), increment=[("n", 1)])
                within = {"transaction_id": client.start_local_transaction(table.name, PARTITION)}
                [(_, count)] = table.get(key(1), **within) or [("n", 0)]
                table.put(key(1), ("n", count + 1), **within)
                return client.commit_transaction(**within)
            except ots.OTSServiceError as error:
                assert error.code == "OTSRowOperationConflict"

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, [True, False] * 100))
    assert table.get(key(1)) == [("n", 200)]


def test_the_count_of_pictures_always_agrees_with_them(tmp_path):
    def checked_count(table):
        cells = dict(table.get(key(1)) or [])
        assert cells.pop("count", 0) == len(cells)
        return len(cells)

    def churn(seed):
        """Returns how many changes were acknowledged before the kill."""
        table, chance, changes = Table(connect(server), "users"), random.Random(seed), 0
        try:
            while True:
                name = f"picture{chance.randrange(12)}"
                is_absent = ots.Condition("IGNORE", where(name, "!=", "640x480"))
                is_there = ots.Condition(
                    "IGNORE", where(name, "==", "640x480", pass_if_missing=False)
                )
                try:
                    if chance.random() < 0.6:
                        table.update(
                            key(1), is_absent, put=[(name, "640x480")], increment=[("count", 1)]
                        )
                    else:
                        table.update(key(1), is_there, delete_all=[name], increment=[("count", -1)])
                    changes += 1
                except ots.OTSServiceError as error:
                    assert error.code == "OTSConditionCheckFail"
                checked_count(table)
        except AssertionError:
            raise
        except Exception:
            assert server.process.wait(5) == -9
            return changes

    with Server(tmp_path, "tablestore") as server, ThreadPoolExecutor(6) as pool:
        Table.create(connect(server), name="users", max_version=2**31 - 1)
        acknowledged = 0
        for round in range(1, 4):
            threads = [pool.submit(churn, (round * 10 + n)) for n in range(6)]
            time.sleep(1.5)
            server.kill()
            acknowledged += sum(thread.result() for thread in threads)
            server.start()
            table = Table(connect(server), "users")
            checked_count(table)
            versions = table.get(key(1), columns_to_get=["count"], max_version=2**31 - 1)
            assert 0 < acknowledged <= len(versions) <= acknowledged + 6 * round
