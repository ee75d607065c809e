"""A config file means the same however it was saved, and a flag wins over it."""

import pytest

from preshuffle import Options, UsageError
from preshuffle.pipelines.cli import make_parser
from preshuffle.pipelines.cli.flags import options_from

CONFIG = "batch-size: 8\nno_shuffle: true\nweights:\n  größe: 3\n  no: 1\n"


def options(tmp_path, content, *flags):
    (tmp_path / "c.yaml").write_bytes(content.encode() if isinstance(content, str) else content)
    return options_from(make_parser().parse_args(["build", f"--config={tmp_path}/c.yaml", *flags]))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_any_encoding_and_line_end(tmp_path, encoding, line_end):
    found = options(tmp_path, CONFIG.replace("\n", line_end).encode(encoding))
    assert found == Options(batch_size=8, no_shuffle=True, weights="größe=3,no=1")


def test_flags_win(tmp_path):
    found = options(tmp_path, CONFIG, "--batch_size=4", "--temperature", "2")
    assert found == Options(batch_size=4, no_shuffle=True, temperature=2)


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("batchsize: 3", "Did you mean 'batch_size'"),
        ("seed: 1\nseed: 2", "line 2"),
        ("seed: 1\n\tepochs: 2", "line 2"),
        ("batch_size: 2\nbatch-size: 3", "Keep one"),
        ("", "no options"),
        (CONFIG.encode("cp1252"), "UTF-8"),
        ("input: [{path: a, wieght: 1}]", "Did you mean 'weight'"),
        ("input: [{name: a}]", "path"),
        ("input: [{path: a, weight: 1}]\nclass_by: label", "not the sources"),
        ("epochs: [1, 2]", "--epochs"),
    ],
)
def test_a_faulty_config(tmp_path, content, phrase):
    with pytest.raises(UsageError, match=phrase):
        options(tmp_path, content)
