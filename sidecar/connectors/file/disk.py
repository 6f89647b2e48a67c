"""Blocking file operations that the roles share. Call them from a thread."""

import errno
import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sidecar.ports import Denied, Unavailable


def outage(error: OSError, doing: str, path: Path) -> Unavailable:
    """`doing` completes "can't …", such as `write`."""
    cause = error.strerror or str(error)
    if error.errno == errno.ENOENT and not os.path.isdir(path.parent):
        cause = f"the folder {path.parent} doesn't exist"
    kind = Denied if isinstance(error, PermissionError) else Unavailable
    return kind(f"can't {doing} {path}: {cause}")


def same_file(one: Path, other: Path) -> bool:
    """By any link, and whether or not it exists yet."""
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == os.path.realpath(other)


def is_at(descriptor: int, path: Path) -> bool:
    """Whether `path` still names this open file."""
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


def sync_folder_of(path: Path) -> None:
    """A new or renamed file survives a power cut only once its folder is synced too."""
    folder = os.open(os.path.dirname(os.path.realpath(path)), os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems can't sync a folder.
            raise
    finally:
        os.close(folder)


@contextmanager
def locked(path: Path, flags: int, timeout: float) -> Iterator[int]:
    """The file that is at `path` once the lock is won: shared if it is opened only to read."""
    deadline = time.monotonic() + timeout
    kind = fcntl.LOCK_SH if flags & os.O_ACCMODE == os.O_RDONLY else fcntl.LOCK_EX
    while True:
        descriptor = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY, 0o640)
        try:
            if _try_lock(descriptor, kind) and is_at(descriptor, path):
                yield descriptor
                return
        finally:
            os.close(descriptor)
        if time.monotonic() > deadline:
            raise TimeoutError(errno.ETIMEDOUT, "another process keeps it locked")
        time.sleep(0.001)


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
