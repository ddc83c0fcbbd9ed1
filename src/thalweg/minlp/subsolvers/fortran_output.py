"""Discards what Uno's Fortran libraries print, such as BQPD's requests for more workspace.

They write to units 0 and 6 (stderr and stdout) whatever Uno's logger is set to. The runtime may buffer
that text until the process exits, and redirecting a file descriptor would also affect other threads. So the
units themselves are reopened, in the runtime that the `unopy` wheel bundles.
"""

import ctypes
import os
from functools import cache
from pathlib import Path

import unopy

_TERMINAL_UNITS = 0, 6
_HAS_IOSTAT, _HAS_FILE = 1 << 5, 1 << 8


class _OpenParameters(ctypes.Structure):
    """The start of libgfortran's `st_parameter_open`, and zeros for the fields that `flags` leaves unset."""

    _fields_ = (
        ("flags", ctypes.c_int32),
        ("unit", ctypes.c_int32),
        ("source_file", ctypes.c_char_p),
        ("source_line", ctypes.c_int32),
        ("iomsg_length", ctypes.c_size_t),
        ("iomsg", ctypes.c_char_p),
        ("iostat", ctypes.POINTER(ctypes.c_int32)),
        ("record_length", ctypes.c_int64),
        ("file_length", ctypes.c_size_t),
        ("file", ctypes.c_char_p),
        ("unused", ctypes.c_char * 512),
    )


@cache
def discard_fortran_output() -> None:
    """Run `OPEN(unit, FILE=os.devnull)` in Uno's Fortran runtime."""
    # A symbol lookup searches the extension module's dependencies, except on Windows.
    extension_path = Path(unopy.unopy.__file__)
    library_path = next(extension_path.parents[1].glob("unopy.libs/libgfortran*.dll"), extension_path)
    open_unit = getattr(ctypes.CDLL(str(library_path)), "_gfortran_st_open", None)
    if open_unit is None:
        return
    path = os.fsencode(os.devnull)
    for unit in _TERMINAL_UNITS:
        parameters = _OpenParameters(
            flags=_HAS_IOSTAT | _HAS_FILE,
            unit=unit,
            iostat=ctypes.pointer(ctypes.c_int32()),
            file_length=len(path),
            file=path,
        )
        open_unit(ctypes.byref(parameters))
