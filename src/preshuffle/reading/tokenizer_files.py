"""Loads the tokenizer that `--tokenizer` names, with its end token. Only the driver does this."""

import functools
import hashlib
import json
import zlib
from typing import Any

from preshuffle.dataset.manifest import TokenizerInfo
from preshuffle.errors import UsageError, needing_extra, suggestion
from preshuffle.options import Options
from preshuffle.reading.tokenizer import Library, Tokenizer, library_for
from preshuffle.storage import join, storage_of

_DEFINITION = "tokenizer.json"
_CONFIGS = "tokenizer_config.json", "special_tokens_map.json", "config.json"  # The first counts.
_HIDDEN = "\U0010ffff\ufdd0"  # Unicode keeps these two out of texts for ever.
_WHAT_TO_GIVE = (
    "Give a model's name on Hugging Face, such as openai-community/gpt2, a folder with a "
    f"{_DEFINITION}, or that file."
)


def find_tokenizer(options: Options) -> Tokenizer | None:
    if not (name := options.tokenizer):
        return None
    with needing_extra("tokenizers", "--tokenizer"):
        import tokenizers  # noqa: F401  # Before any download.
    path = _definition_of(name)
    storage, folder = storage_of(path), path.rpartition("/")[0]
    beside = [] if options.eos else [join(folder, config) for config in _CONFIGS]
    configs = tuple(storage.read(config) for config in beside if storage.stat(config))
    return _tokenizer(name, storage.read(path), configs, options.eos)


def _definition_of(name: str) -> str:
    """The path of the tokenizer.json. A file or a folder goes before a model of the same name."""
    storage = storage_of(name)
    if storage.stat(path := storage.absolute(name)):
        return path
    if not storage.is_folder(path):
        if name.endswith(".json") or name.startswith((".", "/", "~")) or "://" in name:
            raise UsageError(f"--tokenizer {name} does not exist.\n{_WHAT_TO_GIVE}")
        path = _downloaded(name)
    if not storage.stat(definition := join(path, _DEFINITION)):
        raise UsageError(
            f"--tokenizer {name} has no {_DEFINITION}.\nWrite one with transformers, as in "
            f"AutoTokenizer.from_pretrained({name!r}).save_pretrained('DIR'), and give DIR."
        )
    return definition


@functools.cache
def _downloaded(model: str) -> str:
    import huggingface_hub

    try:
        wanted = [_DEFINITION, *_CONFIGS]
        return str(huggingface_hub.snapshot_download(model, allow_patterns=wanted))
    except Exception as error:  # The hub's errors and those of its HTTP client share no class.
        raise UsageError(
            f"--tokenizer {model} is no file or folder here, and Hugging Face does not give it: "
            f"{' '.join(str(error).split())}\n{_WHAT_TO_GIVE} A gated model needs `hf auth login`."
        ) from error


@functools.lru_cache(maxsize=1)
def _tokenizer(name: str, source: bytes, configs: tuple[bytes, ...], eos: str | None) -> Tokenizer:
    try:
        definition, start, end = _prepared(source)
        library = library_for(compressed := zlib.compress(definition.encode()))
    except Exception as error:  # Version 0.23 raises this very class.
        raise UsageError(
            f"--tokenizer {name} cannot be loaded: {type(error).__name__}: {error}.\n"
            f"{_WHAT_TO_GIVE} If it is one, try a newer version of the package tokenizers."
        ) from error
    ids = {token.removeprefix(_HIDDEN): id_ for token, id_ in library.vocabulary().items()}
    end_id = None if eos == "none" else _id_of(eos or _named_end(name, configs), name, ids)
    if end_id is not None and end[-1:] != (end_id,):
        end = *end, end_id
    fingerprint = hashlib.sha256(f"{definition}{start}{end}".encode()).hexdigest()
    info = TokenizerInfo(
        name=name, fingerprint=fingerprint, ids=max(ids.values()) + 1, end_id=end_id
    )
    return Tokenizer(info, compressed, start, end)


def _prepared(source: bytes) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """The definition for the workers, and the ids that go before each text and after it."""
    definition = _for_whole_texts(json.loads(source))
    return json.dumps(definition, separators=(",", ":")), *_frame_of(definition)


def _for_whole_texts(definition: dict[str, Any]) -> dict[str, Any]:
    """Turns off whatever would cut or pad a text, draw its tokens, or find special ones in it."""
    model = definition["model"]
    definition |= {"truncation": None, "padding": None}
    if "merges" in model:
        model["dropout"] = None
        return definition
    # Any other model looks a text's parts up in its vocabulary, where the special tokens are too.
    added = definition.get("added_tokens") or []
    special = {token["content"] for token in added if token["special"]} - {model.get("unk_token")}

    def hidden(token: str) -> str:
        return _HIDDEN + token if token in special else token

    for token in added:
        token["content"] = hidden(token["content"])
    if isinstance(model["vocab"], dict):
        model["vocab"] = {hidden(token): id_ for token, id_ in model["vocab"].items()}
    else:
        model["vocab"] = [[hidden(token), score] for token, score in model["vocab"]]
    return definition


def _frame_of(definition: dict[str, Any]) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Tries the post-processor on two texts of one token each, which shows where a text goes."""
    model = {"type": "WordLevel", "vocab": {"a": 0, "b": 1}, "unk_token": "a"}
    bare = {key: definition[key] for key in ("version", "post_processor") if key in definition}
    one, other = Library(json.dumps(bare | {"model": model})).encode(["a", "b"], framed=True)
    (text,) = (one != other).nonzero()[0]
    return tuple(one[:text].tolist()), tuple(one[text + 1 :].tolist())


def _named_end(name: str, configs: tuple[bytes, ...]) -> str | int:
    """The end token, or its id, in the first config that has a single one."""
    for config in configs:
        try:
            settings = json.loads(config)
        except ValueError as error:
            raise UsageError(
                f"A config beside --tokenizer {name} is not valid JSON: {error}.\n"
                "Restore it, or name the end token with --eos."
            ) from None
        match settings:
            case {"eos_token": str(token)} | {"eos_token": {"content": str(token)}}:
                return token
            case {"eos_token_id": int(id_)} | {"eos_token_id": [int(id_)]}:
                return id_
    raise UsageError(
        f"No config of --tokenizer {name} names the token that ends a document.\n"
        "Name it with --eos TOKEN, or add no token with --eos none."
    )


def _id_of(token: str | int, name: str, ids: dict[str, int]) -> int:
    """A whole number is an id, even where a token is spelt like it."""
    if isinstance(token, int) or token.isdecimal():
        if int(token) in ids.values():
            return int(token)
    elif token in ids:
        return ids[token]
    raise UsageError(
        f"--tokenizer {name} has no token {token!r} to end a document with.\n"
        f"{suggestion(str(token), ids)}Give --eos one of its tokens, or the id of one."
    )
