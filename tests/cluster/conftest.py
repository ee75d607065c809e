import psutil
import pytest

from tests.cluster.engines import ENGINES, QUICK_JAVA
from tests.cluster.network import network
from tests.cluster.store import serving


@pytest.fixture(scope="session")
def nodes(tmp_path_factory):
    if list(psutil.net_if_addrs()) != ["lo"]:
        pytest.skip("needs a network of its own: use `make test-cluster`")
    with network(tmp_path_factory.mktemp("nodes")) as nodes:
        yield nodes


@pytest.fixture(scope="session")
def store(nodes):
    with serving(nodes["store"]) as store:
        yield store


@pytest.fixture(scope="session", params=ENGINES)
def started(request, nodes):
    with ENGINES[request.param](nodes, QUICK_JAVA) as cluster:
        yield cluster


@pytest.fixture
def cluster(started, store):
    """An idle cluster with both its workers, and a gateway that has seen no request."""
    started.mend()
    store.gateway.requests.clear()
    yield started
    started.driver.halt()
    started.cancel_jobs()
