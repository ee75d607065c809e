"""Only tokenises, on all the cores: `tokenize_only INPUT OUTPUT TOKENIZER`.

It takes the library's fastest call, never asks for the ids, and writes nothing but their count.
"""

import sys
from pathlib import Path

import msgspec
from tokenizers import Tokenizer

BATCH_BYTES = 8 << 20


def main(source: Path, output: Path, tokenizer: Tokenizer) -> None:
    tokens = 0
    for path in sorted(source.iterdir()):
        with path.open("rb") as file:
            while lines := file.readlines(BATCH_BYTES):
                texts = [msgspec.json.decode(line)["text"] for line in lines]
                tokens += sum(map(len, tokenizer.encode_batch_fast(texts))) + len(texts)
    output.write_text(str(tokens))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), Tokenizer.from_file(sys.argv[3]))
