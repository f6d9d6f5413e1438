"""Atomic writing."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from faircover.core.errors import require


@contextmanager
def atomic_path(path: str | os.PathLike[str], *, private: bool = False) -> Iterator[Path]:
    """Yield a scratch path that replaces ``path`` only if the block ends without an error.

    A new ``private`` file is for its owner alone. A file that is replaced keeps its mode.
    """
    target = Path(path).resolve()
    require(target.parent.is_dir(), f"cannot write {path}: its folder does not exist")
    require(target.is_file() or not target.exists(), f"cannot write {path}: it is not a plain file")
    # Not from tempfile, whose files and folders only their owner may read: made beside the
    # target, the file gets the folder's usual permissions.
    scratch = target.with_name(f".faircover-{secrets.token_hex(8)}{target.suffix}")
    mode = stat.S_IMODE(target.stat().st_mode) if target.exists() else None
    try:
        usual = 0o600 if private else 0o666
        scratch.touch(usual if mode is None else mode | stat.S_IWUSR, exist_ok=False)
        yield scratch
        if mode is not None:
            scratch.chmod(mode)
        scratch.replace(target)
    except OSError as error:
        if error.strerror and str(error.filename or scratch) == str(scratch):
            raise OSError(error.errno, error.strerror, os.fspath(path)) from error
        raise
    finally:
        with suppress(OSError):
            scratch.unlink()
