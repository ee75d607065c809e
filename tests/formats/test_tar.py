import io
import random
import shutil
import subprocess
import tarfile

import pytest

from preshuffle import DataError
from preshuffle.formats.tar import open_tar
from tests.media_files import put, tar_of

FORMATS = {"ustar": tarfile.USTAR_FORMAT, "gnu": tarfile.GNU_FORMAT, "pax": tarfile.PAX_FORMAT}
NAMES = "a.txt", "é/" * 40 + "b.txt", "c" * 99, "not utf-8 \udcff.bin", "d/" + "ÿ" * 49


def contents_of(path, skipping=False):
    with open_tar(str(path)) as tar:
        return [(x.name, None if skipping else tar.content(x)) for x in tar.members() if x.is_plain]


@pytest.mark.parametrize("format", FORMATS.values(), ids=FORMATS)
def test_the_members_are_those_that_tarfile_wrote(tmp_path, format):
    draw = random.Random(0)
    sizes = 0, 1, 511, 512, 513, 3 << 20
    members = [(draw.choice(NAMES), draw.randbytes(size)) for size in sizes * 3]
    folder, link = tarfile.TarInfo("folder"), tarfile.TarInfo("link.jpg")
    folder.type, link.type, link.linkname = tarfile.DIRTYPE, tarfile.LNKTYPE, "a.txt"
    notes = {"pax_headers": {"comment": "a=b\n"}} if format == tarfile.PAX_FORMAT else {}
    put(
        tmp_path,
        {"a.tar": tar_of([(folder, None), (link, None), *members], format=format, **notes)},
    )
    assert contents_of(tmp_path / "a.tar") == members
    assert contents_of(tmp_path / "a.tar", skipping=True) == [(name, None) for name, _ in members]


@pytest.mark.skipif(not shutil.which("tar"), reason="needs tar")
@pytest.mark.parametrize("format", ["v7", "oldgnu", "gnu", "ustar", "posix"])
def test_the_members_are_those_that_the_program_wrote(tmp_path, format):
    files = {"d/a.txt": b"one", "d/b.txt": b"two" * 999}
    command = ["tar", f"--format={format}", "--sort=name", "-cf", "a.tar", "d"]
    subprocess.run(command, cwd=put(tmp_path, files), check=True)
    assert contents_of(tmp_path / "a.tar") == list(files.items())


@pytest.mark.parametrize("format", ["gnu", "pax"])
def test_a_member_may_be_larger_than_octal_digits_can_say(tmp_path, format):
    (large := tarfile.TarInfo("large")).size = 9 << 30
    with open(tmp_path / "a.tar", "wb") as file:
        file.write(large.tobuf(FORMATS[format]))
        file.seek(large.size, io.SEEK_CUR)
        file.write(tar_of([("next", b"")]))
    with open_tar(str(tmp_path / "a.tar")) as tar:
        assert [(x.name, x.size) for x in tar.members()] == [("large", 9 << 30), ("next", 0)]


def test_no_changed_byte_loses_a_member_in_silence(tmp_path):
    whole, failures = tar_of((f"{n}é.txt", b"x") for n in range(2)), 0
    for at in range(0, 4608, 3):
        (tmp_path / "a.tar").write_bytes(whole[:at] + b"9" + whole[at + 1 :])
        try:
            assert len(contents_of(tmp_path / "a.tar")) == 2
        except DataError:
            failures += 1
    assert failures > 4 * 512 // 3
