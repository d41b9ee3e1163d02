"""An output that the user names, such as `-o small.las` or a picture.

It has no folder of its own for a journal. So the user's cache keeps a digest of each such file, by
which a later command knows it for pointbox's own and unedited. Without one, the file is spared.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ._errors import UserError

_BLOCK = 1 << 20


def check_output(path: Path, overwrite: bool, inputs: Iterable[Path | None] = ()) -> None:
    """Refuse to replace an input or, unless told to, a file that is not as a command left it."""
    if not path.exists():
        return
    if any(other and other.exists() and path.samefile(other) for other in inputs):
        raise UserError(f"{path} is an input, and would be lost. Give the output another name.")
    if not (overwrite or is_own(path)):
        raise UserError(
            f"{path} exists, and pointbox did not write it or it was edited since. Give the output "
            f"another name, or pass --overwrite."
        )


def is_own(path: Path) -> bool:
    try:
        return path.is_file() and _record(path).read_bytes() == _digest(path)
    except OSError:
        return False


@contextmanager
def recording(path: Path) -> Iterator[None]:
    """Record an output once it has been written within."""
    yield
    with suppress(OSError):
        _record(path).parent.mkdir(parents=True, exist_ok=True)
        _record(path).write_bytes(_digest(path))


def _record(path: Path) -> Path:
    from numba.misc.appdirs import user_cache_dir  # slow to import

    name = hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()
    return Path(user_cache_dir("pointbox", False), "outputs", name)


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            digest.update(block)
    return digest.digest()
