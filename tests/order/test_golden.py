"""The order is part of the format. A change that fails a test here breaks every user's seeds."""

import hashlib
import itertools

import numpy as np
import pyarrow as pa
import pytest

from preshuffle.kernel.hashing import derive, hash_texts, keyed
from preshuffle.kernel.permutation import permute
from preshuffle.order.splits import ExactSplits, split_of_groups
from tests.support import arrange

PK = {"batching": "pk", "classes_per_batch": 2}
ORDERS = [
    ({}, "aed7af138e30"),
    ({"seed": 1}, "46d6bf5d9499"),
    ({"remainder": "drop"}, "a77abe56d041"),
    ({"no_shuffle": True}, "a25380948dfd"),
    ({"order": "even"}, "b50316afa224"),
    ({"order": "round-robin"}, "1d37edd4312a"),
    ({"order": "pattern:0,1,0,2,3"}, "f5e04d8405ce"),
    ({"batching": "pure"}, "f726ab89abf6"),
    ({"batching": "pure", "remainder": "keep", "order": "even"}, "be023c4af6c7"),
    ({"batching": "pure", "temperature": 2.5}, "78325d202f94"),
    ({"batching": "stratified"}, "b2a085e32fc0"),
    ({"batching": "stratified", "weights": "0=1,1=2,2=0.5,3=1", "steps": "9,40"}, "024c9d2e0b25"),
    (PK, "91d7a0d4f80d"),
    (PK | {"remainder": "drop"}, "da294b0bd089"),
    (PK | {"remainder": "keep"}, "5e4840387447"),
    ({"weights": "uniform", "stop": "first-exhausted"}, "be2df848051e"),
]
CONTINUED = [
    ({}, "4ef4f5e3e67c"),
    ({"seed": 1}, "0943e3759d15"),
    ({"remainder": "drop"}, "d5c6d0d0bd74"),
    ({"no_shuffle": True}, "b1562c0a2b9f"),
    ({"order": "even"}, "37ea24b30010"),
    ({"order": "round-robin"}, "11e99ba084a7"),
    ({"order": "pattern:0,1,0,2,3"}, "8af026fc175a"),
    ({"batching": "pure"}, "d32f237e55aa"),
    ({"batching": "pure", "remainder": "keep", "order": "even"}, "5923bce604fb"),
    ({"batching": "pure", "temperature": 2.5}, "6828fe0c7669"),
    ({"batching": "stratified"}, "b48aeb67308a"),
    ({"batching": "stratified", "weights": "0=1,1=2,2=0.5,3=1", "steps": "9,40"}, "0f6db64c03e5"),
    (PK, "38086882671c"),
    (PK | {"remainder": "drop"}, "83f89efc07ba"),
    (PK | {"remainder": "keep"}, "e4fca409fd9f"),
    ({"weights": "uniform", "stop": "first-exhausted"}, "c3746d81b7c3"),
    ({"at": 6}, "fccb28c945cc"),
    ({"stage": ["30:0=1,1=1,2=1,3=0", "20:uniform"]}, "7e5c6d515721"),
    (PK | {"weights": "uniform", "steps": 60}, "fca186236b27"),
]


def digest(numbers):
    return hashlib.sha256(np.array(numbers, "<i8").tobytes()).hexdigest()[:12]


def test_keys_and_hashes(either_path):
    assert keyed(0, np.arange(2)).tolist() == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]  # SplitMix64
    assert derive(0, "train") == 9600724778068801622
    assert hash_texts(pa.array(["", "größe"])).tolist() == [
        16294208416658607535,
        9826251787022997383,
    ]


def test_permutations(either_path):
    assert permute(np.arange(8), 8, 1).tolist() == [0, 3, 5, 1, 2, 7, 6, 4]
    assert permute(np.arange(8), 1000, 1).tolist() == [922, 698, 376, 374, 721, 806, 106, 569]
    assert permute(np.arange(2), 10**10, 1).tolist() == [4994617254, 4773650080]


def test_ten_examples():
    (batches,) = arrange([10], batch_size=10)
    assert [ordinal for _, ordinal in batches[0]] == [1, 4, 3, 7, 6, 9, 5, 0, 2, 8]


@pytest.mark.parametrize(("options", "expected"), ORDERS, ids=str)
def test_two_epochs_in_each_mode(options, expected, either_path):
    epochs = arrange([301, 170, 45, 7], batch_size=6, epochs=2, **options)
    assert digest(list(itertools.chain(*itertools.chain(*epochs)))) == expected


@pytest.mark.parametrize(("options", "expected"), CONTINUED, ids=str)
def test_two_epochs_of_a_continuation_in_each_mode(options, expected, either_path):
    epochs = arrange([301, 170, 45, 7], unseen=[120, 0, 44, 7], batch_size=6, epochs=2, **options)
    assert digest(list(itertools.chain(*itertools.chain(*epochs)))) == expected


def test_splits():
    splits = ExactSplits(np.array([101, 7]), [0.7, 0.1, 0.2], seed=0)
    assert digest(splits.of(np.repeat([0, 1], [101, 7]), np.r_[:101, :7])) == "2f8abdcfb073"
    assert (
        digest(split_of_groups(keyed(0, np.arange(100)), [0.7, 0.1, 0.2], seed=0)) == "e1ef82e87287"
    )
