"""datatrove's tokenising and shuffling: `datatrove_tokens INPUT OUTPUT TOKENIZER END_TOKEN`.

A task on each core tokenises its files, and one more merges their documents in random order. The
tasks need not shuffle too. Their batches are smaller than the default, which would take over 2 GiB.
"""

import os
import sys
from pathlib import Path

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.tokens import DocumentTokenizer, DocumentTokenizerMerger


def main(source: str, output: Path, tokenizer: str, end: str) -> None:
    parts, logs = str(output.with_name("parts")), output.with_name("logs")
    tokenize = DocumentTokenizer(
        parts,
        tokenizer,
        save_filename="part",
        eos_token=end,
        shuffle_documents=False,
        batch_size=100,
    )
    steps, tasks = [JsonlReader(source), tokenize], os.cpu_count()
    LocalPipelineExecutor(
        steps, tasks, logging_dir=str(logs / "tokenize"), start_method="fork"
    ).run()
    merge = DocumentTokenizerMerger(parts, str(output), "train", seed=0)
    LocalPipelineExecutor([merge], logging_dir=str(logs / "merge")).run()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), *sys.argv[3:])
