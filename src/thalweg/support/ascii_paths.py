"""Paths for C libraries that on Windows cannot open a path with non-ASCII letters: NetCDF and HiGHS."""

import ctypes
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_MAX_PATH_LENGTH = 32_768


def is_path_unsupported(path: Path) -> bool:
    """Return whether those libraries cannot open `path`."""
    return sys.platform == "win32" and not str(path.absolute()).isascii()


@contextmanager
def create_ascii_directory() -> Iterator[Path]:
    """Yield a temporary directory. On Windows its path contains the user's name, so yield its 8.3 form."""
    with tempfile.TemporaryDirectory() as directory:
        if sys.platform == "win32":
            buffer = ctypes.create_unicode_buffer(_MAX_PATH_LENGTH)
            ctypes.windll.kernel32.GetShortPathNameW(directory, buffer, _MAX_PATH_LENGTH)
            directory = buffer.value or directory
        yield Path(directory)


@contextmanager
def write_through_ascii_path(path: Path) -> Iterator[Path]:
    """Yield `path` or, if it is unsupported, a temporary path that is copied to `path` after the block."""
    if not is_path_unsupported(path):
        yield path
        return
    with create_ascii_directory() as directory:
        yield directory / "output"
        shutil.copyfile(directory / "output", path)
