"""From a name to ids. `make test-tokenizers` runs this with version 1.x too."""

import argparse
import hashlib
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest
import tokenizers

from preshuffle import Options, UsageError
from preshuffle.reading.tokenizer_files import find_tokenizer
from tests.rows import read_table, write_json
from tests.support import command
from tests.tiny_tokenizer import END, WORDS, ids_of, special, write_tokenizer

IS_1X = os.environ.get("TOKENIZERS_MAJOR") == "1"
ONLINE = {name: value for name, value in os.environ.items() if name != "HF_HUB_OFFLINE"}
TEXTS = [
    "Hello, world!",
    " two  spaces\r\n\tand a tab ",
    "",
    "naïve 世界，你好 🙂",  # noqa: RUF001
    "don't 1234567",
]
# A model's end token, whether the library adds that itself, and a hash of the ids of TEXTS.
MODELS = {
    "openai-community/gpt2": (50256, False, "52c06053f270"),
    "FacebookAI/roberta-base": (2, True, "61a53a9288b2"),
    "google-t5/t5-small": (1, True, "61e460c953c8"),
}


def load(name, **options):
    return find_tokenizer(Options(tokenizer=str(name), **options))


def encode(name, *texts, **options):
    return load(name, **options).encode(texts, pa.list_(pa.int32())).to_pylist()


def library_ids(path, texts):
    tokenizer = tokenizers.Tokenizer.from_file(str(path))
    return [x.ids for x in (tokenizer.compile() if IS_1X else tokenizer).encode_batch(texts)]


def template(*tokens):
    """A post-processor. None stands for the text."""
    text = {"Sequence": {"id": "A", "type_id": 0}}
    single = [{"SpecialToken": {"id": x, "type_id": 0}} if x else text for x in tokens]
    known = {x: {"id": x, "ids": [WORDS.index(x)], "tokens": [x]} for x in tokens if x}
    pair = [text, {"Sequence": {"id": "B", "type_id": 1}}]
    return {"type": "TemplateProcessing", "single": single, "pair": pair, "special_tokens": known}


def test_the_intended_version_is_under_test():
    assert tokenizers.__version__.startswith("1." if IS_1X else "0.")


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_a_model_by_its_name_gives_the_ids_of_the_library(model, tmp_path, out):
    from huggingface_hub import hf_hub_download

    texts = [*TEXTS, inspect.getsource(argparse) * 3, "世界，你好。" * 30_000]  # noqa: RUF001
    source = write_json(tmp_path / "in.jsonl", [{"text": text} for text in texts])
    flags = f"--input={source}", f"--output={out}", "--format=parquet", "--no-shuffle"
    build = command("build", *flags, f"--tokenizer={model}")
    done = subprocess.run(build, env=ONLINE, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert ("With tokenizers 1.x" in done.stderr) != IS_1X
    assert json.loads((out / "manifest.json").read_text())["warnings"] == []

    end, is_added, pinned = MODELS[model]
    expected = library_ids(hf_hub_download(model, "tokenizer.json", local_files_only=True), texts)
    found = read_table(out)["input_ids"].to_pylist()
    assert found == [ids if is_added else [*ids, end] for ids in expected]
    assert hashlib.sha256(repr(found[: len(TEXTS)]).encode()).hexdigest()[:12] == pinned


@pytest.mark.parametrize(
    ("tokens", "eos", "expected"),
    [
        ((None,), None, "cat </s>"),
        (("<s>", None), None, "<s> cat </s>"),
        (("<s>", None, END), None, "<s> cat </s>"),
        ((END, None), None, "</s> cat </s>"),
        (("<s>", None, END), "dog", "<s> cat </s> dog"),
        (("<s>", None), "none", "<s> cat"),
        ((None,), 5, "cat dog"),
    ],
)
def test_a_text_ends_with_the_end_token_once(tmp_path, tokens, eos, expected):
    folder = write_tokenizer(tmp_path, post_processor=template(*tokens))
    ids = [WORDS.index(word) for word in expected.split()]
    empty = [id_ for id_ in ids if WORDS[id_] != "cat"]
    assert encode(folder, "cat", "", eos=eos) == [ids, empty]


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("tokenizer_config.json", {"eos_token": "dog"}),
        ("special_tokens_map.json", {"eos_token": {"content": "dog"}}),
        ("config.json", {"eos_token_id": 5}),
        ("config.json", {"eos_token_id": [5]}),
    ],
)
def test_a_config_names_the_end_token(tmp_path, name, config):
    write_tokenizer(tmp_path, config={"eos_token": None})
    (tmp_path / "config.json").write_text('{"eos_token_id": 6}')
    (tmp_path / name).write_text(json.dumps(config))
    assert encode(tmp_path, "cat") == encode(tmp_path / "tokenizer.json", "cat") == [[4, 5]]


@pytest.mark.parametrize("config", [{}, {"eos_token_id": [1, 5]}])
def test_no_end_token_is_guessed(tmp_path, config):
    with pytest.raises(UsageError, match=r"No config .*\n.*--eos TOKEN.*--eos none"):
        load(write_tokenizer(tmp_path, config=config))
    assert encode(tmp_path, "cat", eos=END) == [ids_of("cat")]


@pytest.mark.parametrize(("eos", "said"), [("</S>", "Did you mean '</s>'"), (99, "no token '99'")])
def test_an_unknown_end_token_is_refused(tmp_path, eos, said):
    with pytest.raises(UsageError, match=said):
        load(write_tokenizer(tmp_path), eos=eos)


def test_no_text_is_truncated_or_padded(tmp_path):
    truncation = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    padding = {"strategy": {"Fixed": 9}, "direction": "Right", "pad_to_multiple_of": None}
    padding |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "[UNK]"}
    write_tokenizer(tmp_path, truncation=truncation, padding=padding)
    assert library_ids(tmp_path / "tokenizer.json", ["the cat sat"]) == [[3, 4, *[0] * 7]]
    assert encode(tmp_path, "the cat sat", "a") == [ids_of("the cat sat"), ids_of("a")]


def test_no_merge_is_dropped_at_random(tmp_path):
    vocabulary = {"a": 0, "b": 1, "ab": 2}
    model = {"type": "BPE", "dropout": 0.5, "vocab": vocabulary, "merges": ["a b"]}
    write_tokenizer(tmp_path, model=model, added_tokens=[special(END, 3)])
    assert encode(tmp_path, "ab " * 99) == [[2] * 99 + [3]]


@pytest.mark.parametrize(
    ("model", "spelt"),
    [
        ({"type": "BPE", "vocab": {x: n for n, x in enumerate([*"?<s>/", END])}, "merges": []}, 4),
        ({"type": "Unigram", "unk_id": 0, "vocab": [[x, -1.0] for x in [*"?<s>/", END]]}, 4),
        ({"type": "WordLevel", "vocab": {x: n for n, x in enumerate([*"?<s>/", END])}}, 1),
    ],
    ids=["BPE", "Unigram", "WordLevel"],
)
def test_the_name_of_a_special_token_stays_text(tmp_path, model, spelt):
    write_tokenizer(tmp_path, model=model | {"unk_token": "?"}, added_tokens=[special(END, 5)])
    assert library_ids(tmp_path / "tokenizer.json", [END]) == [[5]]
    assert encode(tmp_path, END) == [[1, 4, 2, 3, 5] if spelt == 4 else [0, 5]]
    assert load(tmp_path).info.ids == 6


def test_a_long_text_gains_no_space_and_loses_no_merge_at_its_seams(tmp_path, monkeypatch):
    """As in Llama 2, a text gets a space in front, and tokens may go past the end of a word."""
    vocabulary = {token: id_ for id_, token in enumerate(["a", "b", " ", "a ", "ab", "a b"])}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [["a", " "], ["a ", "b"], ["a", "b"]]}
    normalizer = {"type": "Prepend", "prepend": " "}
    write_tokenizer(
        tmp_path, model=model, normalizer=normalizer, pre_tokenizer=None, added_tokens=[]
    )
    monkeypatch.setattr("preshuffle.reading.tokenizer._STRETCH", 40)
    monkeypatch.setattr("preshuffle.reading.tokenizer._CONTEXT", 7)
    texts = [" ".join(f"{n:b}" for n in range(999)).translate({48: "a", 49: "b"}), "ab" * 99]
    assert encode(tmp_path, *texts, eos="none") == library_ids(tmp_path / "tokenizer.json", texts)


def test_a_tokenizer_that_this_version_has_saved_is_loaded(tmp_path):
    """Version 1.x writes another layout than it was given."""
    model = {"type": "Unigram", "unk_id": 0, "vocab": [[x, -1.0] for x in [*WORDS, "_"]]}
    spaces = {"type": "Metaspace", "replacement": "_", "prepend_scheme": "always"}
    write_tokenizer(
        tmp_path, model=model, pre_tokenizer=spaces, post_processor=template("<s>", None)
    )
    path = str(tmp_path / "tokenizer.json")
    tokenizers.Tokenizer.from_file(path).save(path)
    assert encode(path, "cat") == [[2, len(WORDS), 4, 1]]


def test_the_hash_follows_what_decides_the_ids(tmp_path):
    def fingerprint(name, eos=None, **parts):
        return load(write_tokenizer(tmp_path / name, **parts), eos=eos).info.fingerprint

    assert fingerprint("a") == fingerprint("b", eos=END)
    assert fingerprint("a").startswith("f93d5b9441dd")  # With either version.
    assert len({fingerprint("a"), fingerprint("c", "dog"), fingerprint("d", words=WORDS[:9])}) == 3


def test_what_is_no_tokenizer_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("empty").mkdir()
    Path("vocab.json").write_text('{"a": 0}')
    for name, said in {
        "gone/tokenizer.json": "does not exist.\nGive a model's name",
        "empty": "has no tokenizer.json.\n.*save_pretrained",
        "vocab.json": "cannot be loaded.*\nGive a model's name",
        "nobody/nothing": "no file or folder here, and Hugging Face does not give it.*\nGive",
    }.items():
        with pytest.raises(UsageError, match=said):
            load(name)


def test_a_missing_library_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tokenizers", None)
    with pytest.raises(UsageError, match=r"pip install 'preshuffle\[tokenizers\]'"):
        load(write_tokenizer(tmp_path))
