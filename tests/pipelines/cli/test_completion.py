import shutil
import subprocess

import pytest


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ver", ["verify"]),
        ("build --batch", ["--batch-size", "--batching", "--batch-tokens"]),
        ("build --format t", ["tfrecord", "tfds", "tokens"]),
        ("plan --input-format w", ["webdataset"]),
        ("build --input da", ["data.csv"]),
    ],
)
def test_bash_completes_commands_flags_and_values(cli, tmp_path, line, expected):
    (tmp_path / "data.csv").touch()
    typed = f"COMP_WORDS=(preshuffle {line}); COMP_CWORD={len(line.split())}"
    script = (
        f"{cli('completion', 'bash').stdout}\n{typed}; _shtab_preshuffle; echo ${{COMPREPLY[@]}}"
    )
    shown = subprocess.run(["bash"], input=script, capture_output=True, text=True, cwd=tmp_path)
    assert shown.stdout.split() == expected


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_zsh_can_read_its_script(cli):
    script = cli("completion", "zsh").stdout
    assert "--tokenizer" in script
    subprocess.run(["zsh", "-n"], input=script, text=True, check=True)
