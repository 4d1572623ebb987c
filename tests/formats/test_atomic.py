import os
import stat
import time

import pytest

from arraynet.formats.atomic import write_atomically

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "model[1]"
    path.write_bytes(b"old")
    return path


def assert_untouched(path):
    assert path.read_bytes() == b"old"
    assert list(path.parent.iterdir()) == [path]


def test_running_out_of_room_leaves_the_old_file_and_nothing_else(path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_atomically(path, bytes(100_000))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_untouched(path)


@pytest.mark.parametrize("step", ["fsync", "replace"])
def test_ctrl_c_leaves_the_old_file_and_nothing_else(step, path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, step, interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_atomically(path, b"new")
    assert_untouched(path)


@posix
def test_the_data_is_synced_before_the_rename_and_the_folder_after(path, monkeypatch):
    seen = []

    def note(descriptor):
        status = os.fstat(descriptor)
        seen.append(
            ("folder" if stat.S_ISDIR(status.st_mode) else status.st_size, path.read_text())
        )

    monkeypatch.setattr(os, "fsync", note)
    write_atomically(path, b"newer")
    assert seen == [(5, "old"), ("folder", "newer")]


@posix
def test_a_new_file_has_the_usual_permissions_and_an_old_one_keeps_its_own(path):
    new = path.with_name("n" * 255)
    write_atomically(new, b"new")
    assert new.stat().st_mode == path.stat().st_mode
    path.chmod(0o640)
    write_atomically(path, b"new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


@posix
def test_a_link_is_followed(path):
    link = path.with_name("latest")
    link.symlink_to(path)
    write_atomically(link, b"new")
    assert link.is_symlink()
    assert path.read_bytes() == b"new"


def test_a_bad_target_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"No such folder.*absent'"):
        write_atomically(tmp_path / "absent" / "model", b"")
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path, b"")


def test_only_old_leftovers_of_the_same_file_are_removed(path):
    old, live, other = (
        path.with_name(f".{name}.{digit * 16}.partial")
        for name, digit in ((path.name, "0"), (path.name, "1"), ("model1", "0"))
    )
    for leftover, age in ((old, 7200), (live, 5), (other, 7200)):
        leftover.touch()
        os.utime(leftover, (time.time() - age,) * 2)
    write_atomically(path, b"new")
    assert set(path.parent.iterdir()) == {path, live, other}
