"""A tokenizer that any version of `tokenizers` loads, and whose ids a test can work out."""

import json

END = "</s>"
WORDS = ["[UNK]", END, "<s>", "the", "cat", "dog", "sat", *"abcdefghij"]


def special(token, id_):
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id_, "content": token, "special": True, **flags}


def write_tokenizer(folder, words=WORDS, config=None, **parts):
    """Each word is a token. `parts` replace those of tokenizer.json."""
    vocabulary = {word: id_ for id_, word in enumerate(words)}
    definition = {
        "version": "1.0",
        "added_tokens": [special(word, id_) for id_, word in enumerate(words[:3])],
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": words[0]},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(definition | parts))
    config = {"eos_token": END} if config is None else config
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return str(folder)


def ids_of(text):
    return [WORDS.index(word) for word in [*text.split(), END]]
