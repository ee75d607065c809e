"""Listing a bucket in sections, against a store in memory that holds many names."""

import bisect
import contextlib
import random

import pytest

from preshuffle.storage import Section, Storage, buckets
from preshuffle.storage.s3 import S3Storage

FOLDER = "s3://bucket/in"


class Bucket(S3Storage):
    each = Storage.each

    def __init__(self, names, order=str):
        self.keys = sorted(["im/x", "io/x", *(f"in/{name}" for name in names)], key=order)
        self.order, self.requests = order, 0

    def _asking(self, path):
        return contextlib.nullcontext((None, path))

    def _page(self, driver, prefix, after, size, token):
        self.requests += 1
        start = token or (after and bisect.bisect(self.keys, self.order(after), key=self.order))
        wanted, found = prefix.removeprefix("s3://bucket/"), {}
        for at in range(start or 0, len(self.keys)):
            if len(found) == size:
                return found, at
            if self.keys[at].startswith(wanted):
                found[self.keys[at]] = {"type": "file", "size": 1}
        return found, None

    def shares(self, divided):
        return [list(self.files_in(x)) if isinstance(x, Section) else [x] for x in divided]


@pytest.fixture(autouse=True)
def few_alone(monkeypatch):
    monkeypatch.setattr(buckets, "LISTED_ALONE", 20)


def names_in(shares):
    return [file.path.removeprefix(f"{FOLDER}/") for share in shares for file in share]


NAMING = {
    "numbered": lambda i: f"a_long_common_beginning_{i:08}.jpg",
    "numbered without zeros": str,
    "hashed": lambda i: f"{random.Random(i).getrandbits(64):016x}.jpg",
    "three classes": lambda i: f"{['cat', 'dog', '鳥'][i % 3]}/{i:06}.jpg",
    "many folders": lambda i: f"{i // 4:05}/part-{i % 4}",
}


@pytest.mark.slow
@pytest.mark.parametrize("naming", NAMING)
def test_ten_times_the_files_cost_the_first_worker_no_more_and_are_shared_evenly(naming):
    for count in (1_000, 10_000):
        names = [NAMING[naming](i) for i in range(count)]
        bucket = Bucket(names)
        divided = list(bucket.divide(FOLDER))
        assert bucket.requests < 20 * buckets.SECTIONS
        shares = bucket.shares(divided)
        assert names_in(shares) == sorted(names)
        assert max(map(len, shares)) <= count / 15


@pytest.mark.parametrize("seed", range(9))
def test_no_file_is_lost_whatever_the_names_and_the_order_of_the_store(seed, monkeypatch):
    monkeypatch.setattr(buckets, "SECTIONS", 10)
    draw = random.Random(seed)
    names = {"".join(draw.choices("a./é\U0010ffff", k=draw.randrange(5))) + "a" for _ in range(200)}
    order = [str, lambda key: key.split("/"), lambda key: key[::-1]][seed % 3]
    bucket = Bucket(names, order)
    assert set(names_in(bucket.shares(bucket.divide(FOLDER)))) == names


def test_no_other_file_is_lost_if_the_bounds_are_deleted_meanwhile():
    bucket = Bucket(map(str, range(500)))
    divided = list(bucket.divide(FOLDER))
    bounds = {x.last for x in divided if isinstance(x, Section)}
    assert len(bounds) > 50
    bucket.keys = [key for key in bucket.keys if key not in bounds]
    found = {f"in/{name}" for name in names_in(bucket.shares(divided))}
    assert found == set(bucket.keys) - {"im/x", "io/x"}
