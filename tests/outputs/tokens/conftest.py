import pytest

from tests.support import build
from tests.token_files import PACK, TOKENS, write_documents

OPTIONS = {"class_by": "kind", "split": "train=0.8,test=0.2", "epochs": 2, "shards": 3}


@pytest.fixture(scope="session")
def pair(tmp_path_factory):
    """A folder with the same build in `tokens` and in `parquet`."""
    folder = tmp_path_factory.mktemp("pair")
    source = write_documents(folder / "in")
    build(source, folder / "tokens", origins=True, **TOKENS, **OPTIONS)
    build(source, folder / "parquet", origins=True, format="parquet", **PACK, **OPTIONS)
    return folder
