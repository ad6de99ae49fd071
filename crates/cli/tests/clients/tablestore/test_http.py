"""Signatures, framing, and the Node SDK."""

import select
import socket
import subprocess
import time
import zlib
from contextlib import suppress
from datetime import datetime
from http.client import HTTPResponse
from pathlib import Path

import pytest
from tablestore.protobuf import table_store_pb2 as pb

from sdk import Table, altered, connect, key, refused, send
from serving import Server, loopback_hosts, widerow

SECRET = "a-secret-for-this-test"
ACCESS_KEY = {"WIDEROW_ACCESS_KEY_ID": "owner", "WIDEROW_ACCESS_KEY_SECRET": SECRET}


def denied(words=""):
    return refused(words, "OTSAuthFailed", 403)


def node(server, scenario, key_id="test", secret="widerow"):
    script = Path(__file__).with_name("node.js")
    command = ["node", script, f"http://{server.host}", key_id, secret, scenario]
    subprocess.run(command, check=True, timeout=120)


@pytest.mark.parametrize("region", [None, "cn-hangzhou"])
def test_with_no_key_the_default_secret_or_the_id_signs(server, table, region):
    for secret in ("widerow", "anyone"):
        connect(server, "anyone", secret, region=region).list_table()
    with denied("'widerow'"):
        Table(connect(server, "anyone", "unknown", region=region), table.name).put(key(1))
    assert table.get(key(1)) is None


@pytest.mark.parametrize("region", [None, "cn-hangzhou"])
def test_with_a_key_only_that_signs(tmp_path, region):
    with Server(tmp_path, "tablestore", "--log-level", "trace", env=ACCESS_KEY) as server:
        Table.create(connect(server, "owner", SECRET, region=region)).put(key(1))
        for key_id, secret in [("owner", "widerow"), ("owner", "owner"), ("other", SECRET)]:
            with denied():
                connect(server, key_id, secret, region=region).list_table()
        log = server.log.read_text()
        assert "call ended" in log and SECRET not in log


def test_clients_of_several_regions_and_days_take_turns(server):
    scopes = [("cn-hangzhou", "20270101"), ("cn-beijing", "20270101"), ("cn-beijing", "20270102")]
    clients = [
        connect(server, region=region, sign_date=day, auto_update_v4_sign=False)
        for region, day in scopes
    ]
    for client in clients * 2:
        client.list_table()


def test_it_refuses_to_start_unprotected(tmp_path):
    serve = ["--db", tmp_path, "serve", "--tablestore", "0.0.0.0:0"]
    assert "needs TLS and authentication" in widerow(*serve, succeeds=False)
    assert "or neither" in widerow(*serve, env={"WIDEROW_ACCESS_KEY_ID": "owner"}, succeeds=False)


@pytest.mark.parametrize(
    ("operation", "body", "options", "status", "code"),
    [
        ("ListTable", b"", {"method": "PUT"}, 405, "OTSMethodNotAllowed"),
        ("ListTable", b"", {"x-ots-instancename": None}, 400, "OTSParameterInvalid"),
        ("ListTable", b"", {"x-ots-date": "yesterday"}, 400, "OTSParameterInvalid"),
        ("ListTable", b"", {"x-ots-date": "2020-01-01T00:00:00.000Z"}, 403, "OTSAuthFailed"),
        ("ListTable", b"", {"x-ots-contentmd5": "AAAA"}, 403, "OTSAuthFailed"),
        ("listtable", b"", {}, 400, "OTSParameterInvalid"),
        *[
            (it, b"", {}, 400, "OTSParameterInvalid")
            for it in ("Search", "SQLQuery", "ListStream", "CreateIndex")
        ],
        ("GetRow", b"\xff", {}, 400, "OTSParameterInvalid"),
        ("GetRow", b"x", {"x-ots-request-compress-type": "deflate"}, 400, "OTSParameterInvalid"),
    ],
)
def test_bad_requests_get_the_services_errors(client, operation, body, options, status, code):
    answer = send(client, operation, body, **options)
    assert (answer.status, pb.Error.FromString(answer.data).code) == (status, code)
    assert {
        "x-ots-date",
        "x-ots-contentmd5",
        "x-ots-requestid",
        "x-ots-contenttype",
        "authorization",
    } <= {name.lower() for name in answer.headers}


@pytest.mark.parametrize("headers", [{"Host": "page.example"}, {"Origin": "http://page.example"}])
def test_with_no_key_a_web_page_is_refused(client, table, headers):
    body = pb.DeleteTableRequest(table_name=table.name).SerializeToString()
    answer = send(client, "DeleteTable", body, **headers)
    assert (answer.status, pb.Error.FromString(answer.data).code) == (403, "OTSAuthFailed")
    assert table.name in client.list_table()


@pytest.mark.parametrize("host", loopback_hosts())
def test_sdks_may_name_loopback_in_any_way(tmp_path, host):
    with Server(tmp_path, "tablestore", address=f"{host}:0") as server:
        server.host = f"{host}:{server.host.rsplit(':', 1)[1]}"
        connect(server).list_table()
        node(server, "list")


def test_only_post_is_allowed(client):
    with refused("", "OTSMethodNotAllowed", 405):
        altered(client, "PUT")


def test_a_compressed_body(client, table):
    body = zlib.compress(pb.DescribeTableRequest(table_name=table.name).SerializeToString())
    assert (
        send(client, "DescribeTable", body, **{"x-ots-request-compress-type": "deflate"}).status
        == 200
    )


def test_a_body_that_stops_coming_times_out(tmp_path):
    with Server(tmp_path, "tablestore", "--stall-seconds", "1") as server:
        with refused("", "OTSRequestTimeout", 408):
            altered(connect(server), **{"content-length": "10"})
        node(server, "stalled")


def dial(server):
    host, port = server.host.split(":")
    return socket.create_connection((host, int(port)), timeout=20)


@pytest.mark.parametrize("is_used", [False, True])
@pytest.mark.parametrize("head", [b"", b"POST /ListTable HTTP/1.1\r\nx-ots-"])
def test_a_connection_that_starts_no_request_is_closed(tmp_path, is_used, head):
    with Server(tmp_path, "tablestore", "--stall-seconds", "3") as server, dial(server) as stalled:
        # These requests take longer than the limit in all, yet keep the connection open.
        for _ in range(18 if is_used else 0):
            time.sleep(0.2)
            stalled.sendall(b"GET / HTTP/1.1\r\n\r\n")
            answer = HTTPResponse(stalled)
            answer.begin()
            assert b"Only POST" in answer.read()
        stalled.sendall(head)
        with suppress(ConnectionError):
            # Sending more bytes of the headers must not extend the deadline.
            for _ in range(100):
                if select.select([stalled], [], [], 0.2)[0]:
                    break
                stalled.sendall(head[-1:])
            else:
                pytest.fail("the connection is still open")
            assert stalled.recv(1) == b""


def test_each_answer_has_its_own_id_and_the_present_date(client):
    ids = set()
    for _ in range(3):
        before = int(time.time())
        headers = send(client, "ListTable", b"", **{"x-ots-mine": "1"}).headers
        assert before <= datetime.fromisoformat(headers["x-ots-date"]).timestamp() <= time.time()
        assert not {"x-ots-mine", "x-ots-signature", "host"} & {name.lower() for name in headers}
        ids.add(headers["x-ots-requestid"])
        time.sleep(0.6)
    assert len(ids) == 3


def test_an_answer_too_large_for_the_budget_is_refused_as_busy(tmp_path):
    with Server(tmp_path, "tablestore", "--in-flight-mib", "16") as server:
        table = Table.create(connect(server), name="node")
        for n in range(8):
            table.update(key(1), put=[(f"c{n}", "a" * (2 << 20))])
        with refused("", "OTSServerBusy", 503):
            table.get(key(1))
        node(server, "busy")
        assert len(table.get(key(1), columns_to_get=["c0"])) == 1


def test_a_damaged_file_is_a_fault_of_the_server(tmp_path):
    with Server(tmp_path, "tablestore") as server:
        Table.create(connect(server), name="node").put(key(1))
        server.process.terminate()
        assert server.process.wait(20) == 0
        [file] = server.db.glob("*.sst")
        file.write_bytes(file.read_bytes()[:-1])
        server.start()
        with refused(file.name, "OTSInternalServerError", 500):
            Table(connect(server), "node").get(key(1))
        node(server, "damaged")


def test_node(tmp_path):
    with Server(tmp_path, "tablestore", env=ACCESS_KEY) as server:
        node(server, "tour", "owner", SECRET)
