import pytest

from tests.stores import serve


@pytest.fixture(scope="module", params=["disk", "s3", "gs"])
def root(request, tmp_path_factory):
    """A folder on the disk, and a bucket in each object store."""
    if request.param == "disk":
        yield str(tmp_path_factory.mktemp("disk"))
    else:
        with serve(request.param) as bucket:
            yield bucket
