"""Puts a new file in the place of an old one, once it is whole and on the disk."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path`, or of the file that it links to."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        with drafting(draft) as file:
            _inherit_access(draft, target)  # before it holds anything
            yield file
        os.replace(draft, target)
        flush_folder(target.parent)
    except BaseException as error:
        draft.unlink(missing_ok=True)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def drafting(path: Path) -> Iterator[BinaryIO]:
    """A new file, which is flushed to the disk at the end."""
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def move_into_place(draft: Path, path: Path) -> None:
    """As `replacing`, for a finished draft, which keeps its time. `flush_folder` must follow."""
    target = Path(os.path.realpath(path))
    _inherit_access(draft, target)
    try:
        os.replace(draft, target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # a link may lead to another disk
            raise
        with draft.open("rb") as source, replacing(target) as file:
            shutil.copyfileobj(source, file)
            file.flush()
            shutil.copystat(draft, file.name)


def flush_folder(folder: Path) -> None:
    """Make a folder's new names survive a power cut, where the system can open a folder."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _inherit_access(draft: Path, target: Path) -> None:
    """Give a draft the owner, group and permissions of the file that it is to replace."""
    try:
        old = target.stat()
    except FileNotFoundError:
        return
    if not stat.S_ISREG(old.st_mode):
        raise OSError(errno.EEXIST, "It exists, and is not a regular file", str(target))
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES), str(target))
    mode = stat.S_IMODE(old.st_mode)
    if sys.platform != "win32":
        for owner, group in (-1, old.st_gid), (old.st_uid, -1):
            with suppress(OSError):
                os.chown(draft, owner, group)
        if draft.stat().st_gid != old.st_gid:  # another group gets only what everyone had
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(PermissionError):  # a file system without permissions, such as FAT
        draft.chmod(mode)
