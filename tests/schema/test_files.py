import errno
import os
import stat
from pathlib import Path

import pytest

from minicaffe import files
from minicaffe.errors import FileError

posix = pytest.mark.skipif(os.name != "posix", reason="uses modes, links and pipes")


def test_the_working_directory_comes_first(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "model"
    folder.mkdir()
    assert files.resolve("a", folder) == Path("a")
    (folder / "a").touch()
    assert files.resolve("a", folder) == folder / "a"
    Path("a").touch()
    assert files.resolve("a", folder) == Path("a")


def test_read_text(tmp_path):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfa\r\n\xe9\r")
    assert files.read_text(tmp_path / "list", "list") == "a\n\udce9\n"
    for name in ("absent", "a\0b", tmp_path):
        with pytest.raises(FileError, match="Cannot read the image list"):
            files.read_text(name, "image list")


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "full"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file_and_nothing_else(fault, tmp_path):
    (tmp_path / "a").write_text("old")
    expected = FileError if isinstance(fault, OSError) else KeyboardInterrupt
    with pytest.raises(expected), files.atomic_path(tmp_path / "a") as temporary:
        temporary.write_text("new")
        raise fault
    assert os.listdir(tmp_path) == ["a"] and (tmp_path / "a").read_text() == "old"


def test_folders(tmp_path):
    for name in ("first", "second"):
        with files.atomic_path(tmp_path / "db") as temporary:
            temporary.mkdir()
            (temporary / name).touch()
        assert os.listdir(tmp_path) == ["db"] and os.listdir(tmp_path / "db") == [name]
    with pytest.raises(FileError), files.atomic_path(tmp_path / "db") as temporary:
        temporary.write_text("a file never replaces a folder")
    assert os.listdir(tmp_path / "db") == ["second"]


def test_a_file_that_appears_meanwhile_is_not_replaced_unasked(tmp_path):
    with (
        pytest.raises(FileError, match="already exists"),
        files.atomic_path(tmp_path / "a", replace=False) as temporary,
    ):
        temporary.write_text("ours")
        (tmp_path / "a").write_text("theirs")
    assert (tmp_path / "a").read_text() == "theirs"


@posix
def test_modes_links_and_pipes_survive(tmp_path):
    (tmp_path / "plain").touch()
    (tmp_path / "private").touch(0o600)
    (tmp_path / "link").symlink_to("private")
    for name in ("new", "link"):
        with files.atomic_path(tmp_path / name) as temporary:
            temporary.write_text("x")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert (tmp_path / "private").read_text() == "x"
    assert stat.S_IMODE((tmp_path / "private").stat().st_mode) == 0o600
    os.mkfifo(tmp_path / "pipe")
    with files.atomic_path(tmp_path / "pipe") as temporary:
        assert temporary == tmp_path / "pipe"
    assert temporary.is_fifo()


def test_ensure_writable(tmp_path):
    files.ensure_writable(tmp_path / "a" / "b")
    assert os.listdir(tmp_path / "a" / "b") == []
    (tmp_path / "file").touch()
    with pytest.raises(FileError, match="Cannot write in the folder"):
        files.ensure_writable(tmp_path / "file" / "c")
