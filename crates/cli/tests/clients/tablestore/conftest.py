import pytest

from sdk import Table, connect
from serving import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "tablestore") as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    return connect(server)


@pytest.fixture
def table(client):
    """Keyed by a string and an integer, with three versions."""
    return Table.create(client, max_version=3)
