import pytest

from tests.jobs import require_loopback_only, write_input


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    require_loopback_only()
    return write_input(tmp_path_factory.mktemp("data"))
