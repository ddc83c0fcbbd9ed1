"""The disk cache of object code, shared by all of a user's processes.

An entry is written atomically and starts with a digest of its name and content, so a corrupt entry is rebuilt
instead of being loaded.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite

from thalweg import __version__
from thalweg.codegen.target import get_host_target
from thalweg.support.errors import InputError
from thalweg.support.files import get_cache_directory, write_atomically

MAX_ENTRIES = 4000
_DIGEST_BYTES = hashlib.sha256().digest_size

CacheEntry = tuple[bytes, dict[str, Any]]  # object code and its JSON metadata


def _read_entry(path: Path) -> CacheEntry | None:
    """Return the entry at `path`, or None if it is missing or corrupt."""
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(path.name.encode() + content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            metadata, _, object_code = content[_DIGEST_BYTES:].partition(b"\n")
            return object_code, json.loads(metadata)
    return None


def _write_entry(path: Path, entry: CacheEntry) -> None:
    """Write `entry` to `path`. Beyond MAX_ENTRIES files in its directory, delete the older half."""
    content = json.dumps(entry[1]).encode() + b"\n" + entry[0]
    with suppress(OSError, InputError):  # a failed write only makes the next process recompile
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(hashlib.sha256(path.name.encode() + content).digest() + content)
        paths = list(path.parent.iterdir())
        if len(paths) > MAX_ENTRIES:
            for old_path in sorted(paths, key=lambda file: file.stat().st_mtime)[: MAX_ENTRIES // 2]:
                old_path.unlink()


def _get_entry_path(namespace: str, key: str) -> Path:
    identity = repr((__version__, llvmlite.__version__, get_host_target(), key))
    return get_cache_directory(namespace) / hashlib.sha256(identity.encode()).hexdigest()[:40]


def has_entry(namespace: str, key: str) -> bool:
    """Return whether the cache subdirectory `namespace` has a file for `key`."""
    return _get_entry_path(namespace, key).exists()


def get_or_build_entry(namespace: str, key: str, build: Callable[[], CacheEntry]) -> CacheEntry:
    """Return the entry for `key` in the cache subdirectory `namespace`, calling `build` on a miss.

    Entries are specific to the versions of Thalweg and llvmlite and to the host processor.
    """
    path = _get_entry_path(namespace, key)
    entry = _read_entry(path)
    if entry is None:
        entry = build()
        _write_entry(path, entry)
    return entry
