import pytest

from api import Api
from serving import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), "bigtable") as server:
        yield server


@pytest.fixture(scope="session")
def api(server):
    return Api(server.host)


@pytest.fixture
def table(api):
    """With the families `f` and `g`, which keep everything."""
    return api.table()
