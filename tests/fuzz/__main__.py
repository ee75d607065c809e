"""Fuzzes one target under Atheris: `TARGET FOLDER [libFuzzer's flags]`. `make fuzz` runs them all.

Without arguments it lists the targets. The folder keeps the corpus, and the input of any failure.
"""

import sys
from pathlib import Path

if len(sys.argv) == 1:
    from tests.fuzz.targets import TARGETS

    print(*TARGETS)
    sys.exit()

import atheris

with atheris.instrument_imports(include=["preshuffle"]):
    import tests.kernel.instrumented  # noqa: F401
    from tests.fuzz.targets import TARGETS

program, name, folder, *flags = sys.argv
(check, seeds), corpus = TARGETS[name], Path(folder, name)
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds):
    (corpus / f"seed-{number}").write_bytes(seed)
    check(seed)  # The first call imports modules, which must not count against the time limit.
atheris.Setup([program, str(corpus), f"-artifact_prefix={corpus}-", *flags], check)
atheris.Fuzz()
