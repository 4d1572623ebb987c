"""Writing a file so that a crash, a kill or a full disk leaves the old one whole."""

import errno
import glob
import os
import secrets
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]

_ABANDONED_SECONDS = 3600
_TOKEN_BYTES = 8


def write_atomically(path: FilePath, data: bytes) -> None:
    """Put `data` at `path` by way of a hidden file beside it. An old file's permissions stay."""
    target = writable_target(path)
    # Shortened, so that the hidden name fits wherever the real one does.
    prefix = f".{target.name[:48]}."
    partial = target.with_name(f"{prefix}{secrets.token_hex(_TOKEN_BYTES)}.partial")
    _remove_abandoned(target.parent, prefix)
    try:
        with partial.open("xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)
    if os.name == "posix":  # Windows cannot open a folder
        _sync_folder(target.parent)


def writable_target(path: FilePath) -> Path:
    """Where `path` leads, through any links, if a file may be written there."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "No such folder", str(target.parent))
    # A rename would replace a device or a read-only file without complaint.
    if target.exists() and not target.is_file():
        code = errno.EISDIR if target.is_dir() else errno.EINVAL
        raise OSError(code, "Not a regular file", str(target))
    for needed in (target.parent, target):
        if needed.exists() and not os.access(needed, os.W_OK):
            raise PermissionError(errno.EACCES, "Not writable", str(needed))
    return target


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """A killed writer cannot tidy up. Only age tells its file from that of a live one."""
    for partial in folder.glob(f"{glob.escape(prefix)}{'[0-9a-f]' * 2 * _TOKEN_BYTES}.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > _ABANDONED_SECONDS:
                partial.unlink()


def _sync_folder(folder: Path) -> None:
    """Make the rename outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
