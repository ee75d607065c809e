"""From raw text to packed tokens, against tokenising alone and against datatrove."""

import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks.entrants import unsynced_build
from benchmarks.text_data import END, SourceText, tokens_written
from benchmarks.trial import INPUT, OUTPUT, Trial, Work

LENGTH = 2048
# transformers keeps 0.23 in our environment. `make benchmark WORK=text` puts 1.x in this folder.
_FIRST_ON_PATH = 'ls -d "$0/tokenizers" && PYTHONPATH="$0:$PYTHONPATH" exec "$@"'
_WITH_1X = "sh", "-c", _FIRST_ON_PATH, "build/tokenizers-1"
_TEXT, _TOKENIZER = f"{INPUT}/text", f"{INPUT}/tokenizer/tokenizer.json"


def text(scale: float) -> Work:
    data = SourceText(round(1e9 * scale))
    flags = f"--tokenizer={_TOKENIZER}", f"--pack-length={LENGTH}", "--format=tokens"
    build = [_TEXT if word == INPUT else word for word in unsynced_build(*flags)]

    def trial(name: str, variant: str, command: list[str], tokens=tokens_written) -> Trial:
        is_slow = "1.x" not in variant
        return Trial(
            contender=name,
            variant=variant,
            data=data,
            command=command,
            check=None,
            tokens=tokens,
            slow=is_slow,
        )

    def script(name: str, *more: str) -> list[str]:
        module = f"benchmarks.contenders.{name}"
        return [sys.executable, "-m", module, _TEXT, OUTPUT, _TOKENIZER, *more]

    trials = [
        trial("preshuffle", "tokenizers 1.x", [*_WITH_1X, *build]),
        trial("preshuffle", "tokenizers 0.23", build),
        trial("tokenizers", "0.23, only tokenises", script("tokenize_only"), _tokens_counted),
        trial("datatrove", "0.23, shuffles but packs no rows", script("datatrove_tokens", END)),
    ]
    return Work(task=f"to GPT-2's tokens, shuffled in rows of {LENGTH:,}", trials=trials)


def _tokens_counted(source: Path, output: Path) -> int:
    return int(output.read_text())


WORKS: dict[str, Callable[[float], Work]] = {"text": text}
