"""`verify` takes lengths and values from the records, and trusts no count of the manifest."""

import json

import pytest

from preshuffle.verify.dataset_checks import verify
from tests.sequences import write_tokens
from tests.support import build

pytestmark = pytest.mark.slow

PACKED, BUDGETED = {"pack": "ids", "pack_length": 9}, {"length_by": "ids", "batch_tokens": 18}
TOKENS = "splits", "train", "epochs", 0, "tokens"


@pytest.mark.parametrize(
    ("options", "keys", "value", "fault"),
    [
        (PACKED, ("options", "pack_length"), 8, "has a row that is too long"),
        (PACKED, ("inputs", "tokens", "read"), 151, "account for 150 tokens, but 151"),
        (PACKED, (*TOKENS, "repeated"), 1, "there are 150 tokens, and should be 151"),
        (BUDGETED, ("options", "batch_tokens"), 17, "is over --batch-tokens"),
        (BUDGETED, (*TOKENS, "padded"), 150, "the padding is not"),
        ({"unique_by": "doc", "batch_size": 3}, ("options", "unique_by"), ["user"], "twice"),
    ],
)
@pytest.mark.parametrize("name", ["parquet", "tfrecord"])
def test_a_claim_that_the_records_do_not_bear_out(tmp_path, out, name, options, keys, value, fault):
    path = write_tokens(tmp_path / "in.parquet", [1, 2, 3, 4, 6, 9] * 6, user=[0, 1] * 18)
    place = manifest = build(path, out, format=name, **options)
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert fault in "\n".join(verify(str(out)).faults)
