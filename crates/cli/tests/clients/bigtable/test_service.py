"""Running as a service: kills, drains, slow readers, TLS and credentials."""

import datetime
import ipaddress
import json
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import parse_qs
from urllib.request import Request, urlopen

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from google.auth import jwt

from api import INSTANCE, Api, Table, cells_of, put, refused
from serving import Server, widerow

TOKEN = "a-token-for-this-test"
HEALTH = "/grpc.health.v1.Health/"
SERVING, NOT_SERVING = b"\x08\x01", b"\x08\x02"


@pytest.mark.parametrize("options", [(), ("--buffered",)])
def test_a_kill_loses_no_acknowledged_increment(tmp_path, options):
    def count(table):
        sums = []
        with refused("UNAVAILABLE"):
            while True:
                sums.append(int.from_bytes(table.modify(b"k", (b"n", 1))[0][1]))
        return sums

    with Server(tmp_path, "bigtable", *options) as server, ThreadPoolExecutor(8) as pool:
        name, stored = Api(server.host).table({"f": {"gc_rule": {"max_num_versions": 1}}}).name, 0
        for _ in range(3):
            threads = [pool.submit(count, Table(Api(server.host), name)) for _ in range(8)]
            time.sleep(1)
            server.kill()
            sums = [it for thread in threads for it in thread.result()]
            assert len(set(sums)) == len(sums) and min(sums) > stored
            server.start()
            stored = int.from_bytes(Table(Api(server.host), name).values()[0])
            assert max(sums) <= stored <= max(sums) + 8


def filled(server):
    table = Api(server.host).table()
    for batch in range(40):
        table.bulk(*[(b"%02d%02d" % (batch, n), put(bytes(10_000))) for n in range(100)])
    return table


def test_sigterm_lets_running_calls_finish(tmp_path):
    with Server(tmp_path, "bigtable") as server:
        table = filled(server)
        assert table.api.channel.unary_unary(HEALTH + "Check")(b"") == SERVING
        health = table.api.channel.unary_stream(HEALTH + "Watch")(b"")
        scan = table.api.stream("ReadRows", table_name=table.name)
        first = next(scan)
        assert next(health) == SERVING
        server.process.terminate()
        assert list(health) == [NOT_SERVING]
        assert len(list(cells_of([first, *scan]))) == 4000
        assert server.process.wait(20) == 0
        assert "stopped" in [json.loads(line)["message"] for line in server.log.open()]


def test_slow_readers_take_bounded_memory_and_hold_up_nobody(tmp_path):
    def heap_mib():
        status = Path(f"/proc/{server.process.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) >> 10

    def metrics_with(*parts):
        for _ in range(600):
            page = urlopen(f"http://{server.metrics}/metrics", timeout=60).read().decode()
            if all(part in page for part in parts):
                return page
            time.sleep(0.05)
        pytest.fail(f"{parts} never showed in {page}")

    with Server(tmp_path, "bigtable", "--in-flight-mib", "32") as server:
        table = filled(server)
        before = heap_mib()
        # Left to itself, gRPC may widen its window until it has buffered a whole scan.
        narrow = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1 << 20)]
        slow = Api(server.host, options=narrow)
        # Together they ask for 4 GB.
        stalled = [slow.stream("ReadRows", table_name=table.name) for _ in range(100)]
        metrics_with('code="UNAVAILABLE",method="ReadRows"', "widerow_table_files")
        time.sleep(2)
        assert Table(Api(server.host), table.name).keys(rows={"row_keys": [b"0101"]}) == b"0101"
        assert heap_mib() - before < 150
        assert "widerow_in_flight_bytes 0\n" not in metrics_with()
        for scan in stalled:
            scan.cancel()
        metrics_with('code="CANCELLED",method="ReadRows"', "widerow_in_flight_bytes 0\n")
        assert len(table.read()) == 4000


def test_a_slow_filter_holds_up_no_call_on_its_connection(table):
    table.mutate(b"quick", put())
    table.mutate(b"slow", put(bytes(random.Random(1).choices(b"ab", k=50_000))))
    filter = {"value_regex_filter": b"[ab]*a[ab]{500}c"}
    slow = table.api.stream("ReadRows", table_name=table.name, filter=filter)
    for _ in range(3):
        assert table.keys(rows={"row_keys": [b"quick"]}) == b"quick"
    assert not slow.done()
    assert list(slow) == []


def test_a_compressed_request_is_not_misread(api):
    with refused("UNIMPLEMENTED", "compressed"):
        api.channel.unary_unary(HEALTH + "Check")(bytes(1000), compression=grpc.Compression.Gzip)


def test_the_engines_memory_can_be_set(tmp_path):
    with Server(tmp_path, "bigtable", "--memory-mib", "8", "--no-memory-map") as server:
        assert len(filled(server).read()) == 4000
        assert list(server.db.glob("*.sst"))
        assert ".sst" not in Path(f"/proc/{server.process.pid}/maps").read_text()
        metrics = urlopen(f"http://{server.metrics}/metrics").read().decode()
        assert f"widerow_memory_budget_bytes {8 << 20}\n" in metrics


def test_beyond_loopback_it_refuses_to_start_unprotected(tmp_path):
    serve = ["--db", tmp_path, "serve", "--bigtable", "0.0.0.0:0"]
    assert "needs TLS and authentication" in widerow(*serve, succeeds=False)
    assert "needs TLS," in widerow(*serve, env={"WIDEROW_TOKEN": TOKEN}, succeeds=False)


def test_without_a_token_a_web_page_is_refused(server, table):
    rebound = Api(server.host, options=[("grpc.default_authority", "page.example:8086")])
    with refused("PERMISSION_DENIED", "host name"):
        rebound.call("DeleteTable", name=table.name)
    with refused("PERMISSION_DENIED", "browser"):
        table.api.call("DeleteTable", [("origin", "http://page.example")], name=table.name)
    Api(server.host.replace("127.0.0.1", "localhost")).call("GetTable", name=table.name)
    for headers in [{"Host": "page.example"}, {"Sec-Fetch-Site": "cross-site"}]:
        with pytest.raises(HTTPError, match="403"):
            urlopen(Request(f"http://{server.metrics}/metrics", headers=headers))


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A server with TLS and a token, and the paths of its certificate and key."""
    directory = tmp_path_factory.mktemp("secured")
    key, now = rsa.generate_private_key(65537, 2048), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(days=1)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(host, critical=False).sign(key, hashes.SHA256())
    paths, pem = (directory / "cert.pem", directory / "key.pem"), serialization.Encoding.PEM
    paths[0].write_bytes(certificate.public_bytes(pem))
    paths[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    options = ["--tls-cert", paths[0], "--tls-key", paths[1], "--log-level", "trace"]
    with Server(directory, "bigtable", *options, env={"WIDEROW_TOKEN": TOKEN}) as server:
        yield server, *paths
        log = server.log.read_text()
        assert "call ended" in log and TOKEN not in log


def test_tls_and_the_token(secured):
    server, certificate, _ = secured
    api = Api(server.host, grpc.ssl_channel_credentials(certificate.read_bytes()))
    api.call("ListTables", [("authorization", f"Bearer {TOKEN}")], parent=INSTANCE)
    for metadata in [(), [("authorization", f"Bearer {TOKEN}x")]]:
        with refused("UNAUTHENTICATED"):
            api.call("ListTables", metadata, parent=INSTANCE)
    with refused("UNAVAILABLE"):
        Api(server.host).call("ListTables", parent=INSTANCE)

    tables, trusting = (
        ["tables", "--db", f"grpcs://{server.host}"],
        {"WIDEROW_CA_FILE": certificate},
    )
    widerow(*tables, env=trusting | {"WIDEROW_TOKEN": TOKEN})
    assert "token is missing" in widerow(*tables, env=trusting, succeeds=False)
    assert "cannot connect" in widerow(*tables, env={"WIDEROW_TOKEN": TOKEN}, succeeds=False)


def test_default_credentials_come_from_the_token_service(secured, tmp_path):
    server, certificate, key = secured
    claims = []

    class TokenService(BaseHTTPRequestHandler):
        def do_POST(self):
            form = parse_qs(self.rfile.read(int(self.headers["content-length"])).decode())
            claims.append(jwt.decode(form["assertion"][0], certs=certificate.read_bytes()))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": TOKEN, "expires_in": 3600}).encode())

    with HTTPServer(("127.0.0.1", 0), TokenService) as mock:
        threading.Thread(target=mock.serve_forever, daemon=True).start()
        account = {
            "type": "service_account",
            "client_email": "robot@example.invalid",
            "private_key": key.read_text(),
            "token_uri": f"http://127.0.0.1:{mock.server_port}/token",
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        # With a key file and an endpoint, neither a metadata server nor Google is asked.
        env = {
            "GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "account.json",
            "WIDEROW_BIGTABLE_ENDPOINT": server.host,
            "WIDEROW_CA_FILE": certificate,
            "BIGTABLE_EMULATOR_HOST": "",
        }
        widerow("--db", "bigtable://p/cloud", "create-table", "t", "f", env=env)
        assert widerow("--db", "bigtable://p/cloud", "incr", "t", "k", "f:n", env=env) == "1\n"
        mock.shutdown()
    assert [it["iss"] for it in claims] == [account["client_email"]] * 2
    assert "bigtable.data" in claims[0]["scope"]


def test_with_an_emulator_no_credentials_are_looked_for(server):
    env = {"BIGTABLE_EMULATOR_HOST": server.host, "GOOGLE_APPLICATION_CREDENTIALS": os.devnull}
    assert widerow("--db", "bigtable://p/unused", "tables", env=env) == ""
