"""Packed rows and batches under a budget, as the reader gives them."""

import numpy as np
import pytest

import preshuffle
from preshuffle import Feature, UsageError
from tests.rows import write_parquet
from tests.sequences import FORMATS, docs_of, log_normal, rows_of, write_tokens
from tests.support import build

LENGTHS = log_normal(40, 4)


@pytest.fixture(
    scope="module",
    params=["parquet", *(pytest.param(x, marks=pytest.mark.slow) for x in FORMATS[1:])],
)
def packed(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed")
    path = write_tokens(folder / "in.parquet", LENGTHS, mask=[[0.5] * n for n in LENGTHS])
    options = {"pack": "ids,mask", "pack_length": 12, "batch_size": 4, "remainder": "keep"}
    build(path, folder / "out", format=request.param, too_long="split", **options)
    return folder / "out"


def padded(rows):
    def pad(lists):
        return [[*each, *[0] * (12 - len(each))] for each in lists]

    pieces = [list(enumerate(row["seq_lengths"], 1)) for row in rows]
    return {
        "ids": pad(row["ids"] for row in rows),
        "mask": pad(row["mask"] for row in rows),
        "ids_segment_ids": pad([k for k, n in row for _ in range(n)] for row in pieces),
        "ids_positions": pad([at for _, n in row for at in range(n)] for row in pieces),
    }


@pytest.mark.parametrize(
    "read",
    [
        pytest.param(lambda data: (batch.features for batch in data), id="numpy"),
        pytest.param(lambda data: data.as_torch(), id="torch", marks=pytest.mark.slow),
        pytest.param(lambda data: data.as_tf_dataset(), id="tf"),
    ],
)
def test_rows_are_padded_and_get_segment_ids_and_positions(packed, read):
    wanted, batches = padded(rows_of(packed)), list(read(preshuffle.load(packed)))
    assert 0 in np.ravel(wanted["ids_segment_ids"])
    assert {x: np.concatenate([batch[x] for batch in batches]).tolist() for x in wanted} == wanted


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    """One row of 5 places, with a piece of 3 tokens."""
    folder = tmp_path_factory.mktemp("labelled")
    columns = {"ids": [[7, 8, 9]], "labels": [[-100, 8, 9]], "tags": [["a", "b", "c"]]}
    path = write_parquet(folder / "in.parquet", columns)
    build(path, folder / "out", pack="ids,labels,tags", pack_length=5, format="parquet")
    return folder / "out"


@pytest.mark.parametrize(
    "read",
    [
        pytest.param(lambda data, pad: next(data.batches(pad=pad)).features, id="numpy"),
        pytest.param(lambda data, pad: next(iter(data.as_tf_dataset(pad=pad))), id="tf"),
    ],
)
@pytest.mark.parametrize(
    ("at_load", "at_read", "wanted"),
    [
        (None, None, [0, -100, b""]),
        ({"ids": 2, "tags": b"-"}, None, [2, -100, b"-"]),
        ({"ids": 2, "labels": 0}, {"ids": 3}, [3, 0, b""]),
    ],
)
def test_labels_are_padded_to_bear_no_loss_and_pad_chooses(
    labelled, read, at_load, at_read, wanted
):
    batch = read(preshuffle.load(labelled, pad=at_load), at_read)
    ends = [np.asarray(batch[name])[0, 3:].tolist() for name in ("ids", "labels", "tags")]
    assert ends == [[value, value] for value in wanted]


@pytest.mark.parametrize(
    ("pad", "message"),
    [({"id": 1}, "packed features: 'ids', 'labels', 'tags'"), ({"ids": 0.5}, "which is int64")],
)
def test_a_padding_that_does_not_fit_is_refused(labelled, pad, message):
    with pytest.raises(UsageError, match=message):
        preshuffle.load(labelled, pad=pad)


def test_pad_is_refused_without_packed_rows(tmp_path, out):
    build(write_tokens(tmp_path / "in.parquet", [3, 2]), out, format="parquet")
    with pytest.raises(UsageError, match="without --pack"):
        preshuffle.load(out, pad={"ids": 1})


def test_a_schema_of_ones_own_is_padded_too(packed):
    batch = next(preshuffle.load(packed, schema={"ids": Feature("int64", (None,))}).batches())
    assert {name: array.shape for name, array in batch.features.items()} == {"ids": (4, 12)}


@pytest.mark.slow
def test_rows_that_all_have_one_full_piece_get_the_same_arrays(tmp_path, out):
    build(write_tokens(tmp_path / "in.parquet", [3, 3]), out, pack="ids", pack_length=3)
    data = preshuffle.load(out)
    assert data.as_tf_dataset().element_spec["ids_positions"].shape == (1, 3)
    assert next(data.batches()).features["ids_segment_ids"].tolist() == [[1, 1, 1]]


@pytest.mark.slow
def test_trls_collator_takes_the_rows_as_they_are(tmp_path, out):
    import datasets
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

    lists = [list(range(1, n + 1)) for n in LENGTHS.clip(max=12)]
    path = write_parquet(tmp_path / "in.parquet", {"input_ids": lists})
    build(path, out, pack="input_ids", pack_length=12, format="parquet")
    rows = list(datasets.load_dataset(str(out), split="train", cache_dir=tmp_path / "cache"))
    batch = DataCollatorForLanguageModeling(pad_token_id=0, padding_free=True)(rows)
    assert batch["input_ids"].shape == (1, sum(map(len, lists)))
    assert (batch["position_ids"] + 1 == batch["input_ids"]).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMATS)
def test_batches_under_a_budget_stay_whole_in_every_epoch(tmp_path, out, name):
    path = write_tokens(tmp_path / "in.parquet", LENGTHS)
    build(path, out, length_by="ids", batch_tokens=50, format=name)
    (stored,), data = docs_of(out), preshuffle.load(out)
    first, later = ([x.features["doc"].tolist() for x in data.batches(e)] for e in (0, 1))
    assert data.batch_size is None and len(set(map(len, stored))) > 2
    assert first == stored != later and sorted(later) == sorted(stored)
    assert [x["doc"].numpy().tolist() for x in data.as_tf_dataset()] == stored
