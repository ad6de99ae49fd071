"""Other people's programs against our server, and our programs against Google's emulator."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud.bigtable import Client, data

from api import INSTANCE, Api, Table, put
from serving import BUILD, Server, loopback_hosts, widerow

EMULATOR = Path("/usr/lib/google-cloud-sdk/platform/bigtable-emulator/cbtemulator")


def run(host, *command, **options):
    env = os.environ | {"BIGTABLE_EMULATOR_HOST": host}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
    return done.stdout


def test_the_python_clients_own_system_tests(server):
    tests = ["tests/system/data/test_system_autogen.py", "tests/system/v2_client"]
    report = run(
        server.host,
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--disable-warnings",
        *tests,
        cwd=os.environ["UPSTREAM_TESTS"],
    )
    assert int(re.search(r"(\d+) passed", report)[1]) >= 102, report


def test_delete_then_write_leaves_one_cell(server, table, monkeypatch):
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", server.host)
    with data.BigtableDataClient(project="p", credentials=AnonymousCredentials()) as client:
        handle = client.get_table("i", table.name.split("/")[-1])
        for at, name in [(3000, b"cat.png"), (2000, b"dog.png"), (1000, b"owl.png")]:
            latest = [
                data.DeleteRangeFromColumn("f", b"avatar"),
                data.SetCell("f", b"avatar", name, at),
            ]
            handle.mutate_row(b"user", latest)
        assert [cell.value for cell in handle.read_row(b"user")] == [b"owl.png"]


def test_rows_and_values_that_span_responses(server, table, monkeypatch):
    rows = {b"a": [b"small"], b"b": [os.urandom(5 << 20)], b"c": [bytes(100_000)] * 50}
    for key, values in rows.items():
        table.mutate(key, *[put(value, b"%02d" % n) for n, value in enumerate(values)])
    name = table.name.split("/")[-1]
    monkeypatch.setenv("BIGTABLE_EMULATOR_HOST", server.host)
    with data.BigtableDataClient(project="p", credentials=AnonymousCredentials()) as client:
        found = client.get_table("i", name).read_rows(data.ReadRowsQuery())
        assert {row.row_key: [cell.value for cell in row] for row in found} == rows
    older = Client(project="p", credentials=AnonymousCredentials()).instance("i").table(name)
    assert [row.row_key for row in older.read_rows()] == list(rows)


def test_node(server):
    run(server.host, "node", Path(__file__).with_name("node.js"))


@pytest.mark.parametrize("host", loopback_hosts())
def test_clients_may_name_loopback_in_any_way(tmp_path, host):
    (tmp_path / "credentials").write_text("{}")
    with Server(tmp_path, "bigtable", address=f"{host}:0") as server:
        address = f"{host}:{server.host.rsplit(':', 1)[1]}"
        Api(address).call("ListTables", parent=INSTANCE)
        # Node's client splits the address at its first colon.
        if host == "localhost":
            run(address, "node", Path(__file__).with_name("node.js"))
        widerow("--db", f"grpc://{address}", "tables")
        if not shutil.which("cbt"):
            pytest.skip("cbt is not installed, so only the other clients were tried")
        flags = ["-creds", tmp_path / "credentials", "-project", "p", "-instance", "i"]
        run(address, "cbt", *flags, "ls")


@pytest.mark.skipif(not shutil.which("cbt"), reason="cbt is not installed")
def test_cbt(server, api, tmp_path):
    (tmp_path / "credentials").write_text("{}")

    def cbt(line):
        flags = ["-creds", tmp_path / "credentials", "-project", "p", "-instance", "cbt"]
        return run(server.host, "cbt", *flags, *line.split())

    cbt("createtable t families=f:maxversions=2,n:never:intsum")
    cbt("set t a f:name=Ada f:city=London")
    cbt("set t b f:name=Grace")
    found = cbt("read t columns=f:name regex=a")
    assert "Ada" in found and "London" not in found and "Grace" not in found
    for _ in range(2):
        cbt("addtocell t a n:views=3@0")
    assert r"\x00\x06" in cbt("lookup t a columns=n:views")
    Table(api, "projects/p/instances/cbt/tables/t").mutate(
        b"b", put(b"x" * (1 << 20)), put(qualifier=b"r")
    )
    assert "x" * (1 << 20) in cbt("read t")
    cbt("deleterow t a")
    assert (cbt("count t"), cbt("ls")) == ("1\n", "t\n")
    assert "cbt" in cbt("listinstances")
    cbt("deletetable t")
    assert cbt("ls") == ""


@pytest.mark.parametrize("address", ["grpc://{}", "bigtable://p/example"])
def test_the_example_on_our_server(server, address):
    assert "400 after" in run(server.host, BUILD / "examples/remote", address.format(server.host))


@pytest.fixture
def emulator():
    if not EMULATOR.exists():
        pytest.skip("Google's emulator is not installed")
    command = [EMULATOR, "-host", "127.0.0.1", "-port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[-1]
        process.kill()


def test_the_example_on_googles_emulator(emulator):
    assert "400 after" in run(emulator, BUILD / "examples/remote", "bigtable://p/example")


def test_a_copy_to_googles_emulator_and_back(emulator, tmp_path):
    here, back, cloud = tmp_path / "here", tmp_path / "back", "bigtable://p/i"
    env = {"BIGTABLE_EMULATOR_HOST": emulator}
    widerow("--db", here, "create-table", "t", "f:maxversions=2")
    for micros in ("5001", "5002"):
        widerow("--db", here, "set", "t", "k", f"f:q={micros}", "--timestamp", micros)
    assert "would be merged" in widerow("copy", here, cloud, env=env, succeeds=False)
    widerow("copy", here, cloud, "--spread-versions", env=env)
    widerow("copy", cloud, back, env=env)
    assert re.findall(r'\.(\d+)Z  b"(\d+)"', widerow("--db", back, "get", "t", "k")) == [
        ("005000", "5002"),
        ("004000", "5001"),
    ]
