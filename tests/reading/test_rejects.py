import base64
import json

import pytest

from preshuffle import DataError
from tests.support import TINY, build, example, read_records, values, write_records


@pytest.fixture
def gappy(tmp_path):
    """Records 4, 104 and 204 of 300 lack their label."""
    payloads = [example(id=i) if i % 100 == 3 else example(id=i, label=i % 2) for i in range(300)]
    return write_records(tmp_path / "in.tfrecord", payloads)


def rejects_of(out):
    return [json.loads(line) for line in (out / "_rejects.jsonl").read_text().splitlines()]


def test_the_first_bad_record_stops_the_build(gappy, out):
    with pytest.raises(DataError, match=r"(?s)record 4 .*no feature 'label'.*--max-bad-records"):
        build(gappy, out, class_by="label")
    assert not out.exists()


@pytest.mark.parametrize("budget", [None, TINY])
def test_bad_records_are_set_aside_in_order_and_counted(gappy, out, budget):
    manifest = build(gappy, out, budget, class_by="label", max_bad_records=3)
    assert sorted(values(read_records(out), "id")) == [i for i in range(300) if i % 100 != 3]
    rejects = rejects_of(out)
    assert [r["place"].split()[2] for r in rejects] == ["4", "104", "204"]
    assert {r["reason"] for r in rejects} == {"there is no feature 'label'"}
    assert rejects[0]["content"].encode() == example(id=3)
    assert rejects[2]["encoding"] == "base64"
    assert base64.b64decode(rejects[2]["content"]) == example(id=203)
    assert manifest["inputs"]["rejected"] == 3
    assert manifest["splits"]["train"]["epochs"][0]["rejected"] == 3
    assert "3 bad records" in manifest["warnings"][0]


@pytest.mark.parametrize("budget", [None, TINY])
def test_the_limit_holds_over_all_the_workers(gappy, out, budget):
    with pytest.raises(DataError, match="more bad records than the 2"):
        build(gappy, out, budget, class_by="label", max_bad_records=2)


def test_a_source_of_bad_records_alone_says_why(gappy, out):
    with pytest.raises(DataError, match=r"(?s)Every record .* no feature 'lable'"):
        build(gappy, out, class_by="lable", max_bad_records=1000)


@pytest.mark.slow
def test_rejects_are_no_input_and_go_with_their_dataset(gappy, out, tmp_path):
    build(gappy, out, class_by="label", max_bad_records=3)
    assert build(out, tmp_path / "again")["inputs"]["sources"][0]["examples"] == {"train": 297}
    build(gappy, out, overwrite=True)
    assert not (out / "_rejects.jsonl").exists()


def test_a_record_with_a_wrong_checksum_is_set_aside(tmp_path, out):
    path = write_records(tmp_path / "in.tfrecord", [b"first", b"second", b"third"])
    path.write_bytes(path.read_bytes().replace(b"second", b"sekond"))
    build(path, out, max_bad_records=1)
    assert sorted(read_records(out)) == [b"first", b"third"]
    assert [reject["content"] for reject in rejects_of(out)] == ["sekond"]
