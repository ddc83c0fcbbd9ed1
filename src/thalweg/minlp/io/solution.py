"""The .sol file, in which an AMPL solver returns its solution."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from thalweg import __version__
from thalweg.minlp.core.result import NoDualsError, Result, SolveLimit, Status
from thalweg.minlp.core.solve_log import format_result
from thalweg.minlp.io.header import NlHeader
from thalweg.support.files import PathLike, write_atomically
from thalweg.support.types import Floats

# The hundreds digit of a result code: solved, possibly solved, infeasible, unbounded, limit, failure.
_STATUS_BY_HUNDREDS = (
    Status.OPTIMAL,
    Status.LOCAL,
    Status.INFEASIBLE,
    Status.UNBOUNDED,
    Status.LIMIT,
    Status.FAILED,
)
# Without a point, AMPL's range of 470 to 499; with one, Bonmin's codes, for scripts that test them.
_LIMIT_CODES, _INTERRUPT_CODES = (470, 421), (471, 422)
_BINARY_MAGIC = struct.pack("=i6si", 6, b"binary", 6)


class SolFileContent(NamedTuple):
    status: Status
    point: Floats | None
    message: str


def get_result_code(result: Result) -> int:
    if result.status is Status.LIMIT:
        return (_INTERRUPT_CODES if result.limit is SolveLimit.INTERRUPT else _LIMIT_CODES)[
            result.point is not None
        ]
    return 100 * _STATUS_BY_HUNDREDS.index(result.status)


def write_solution(path: PathLike, header: NlHeader, result: Result) -> None:
    """Write `result` to `path`, for the problem whose .nl file has `header`.

    The file is text, which AMPL accepts for a binary problem too. It holds duals if the solve ended
    at an optimum; if none exist there, its message says why.
    """
    values = [] if result.point is None else result.point.tolist()
    message, duals = f"Thalweg {__version__}: {format_result(result)}", []
    if header.row_count and result.status in (Status.OPTIMAL, Status.LOCAL):
        try:
            duals = result.multipliers.duals[: header.row_count].tolist()
        except NoDualsError as error:
            message += f" {error}"
    message = " ".join(message.split())  # a blank line would end it
    option_count, *options = header.options or ("0",)
    # A real number after the options is a tolerance. It is echoed after the sizes and counts as two options.
    options, tolerance = options[: int(option_count)], options[int(option_count) :][:1]
    lines = [message, "", "Options", len(options) + 2 * len(tolerance), *options]
    lines += [
        header.row_count,
        len(duals),
        header.column_count,
        len(values),
        *tolerance,
        *duals,
        *values,
        f"objno 0 {get_result_code(result)}",
    ]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("".join(f"{line}\n" for line in lines), encoding="ascii", errors="replace")


def read_solution(path: PathLike) -> SolFileContent:
    """Read another solver's text or binary .sol file at `path`.

    Raises `ValueError`, `IndexError` or `struct.error` if it is truncated.
    """
    data = Path(path).read_bytes()
    message, values, code = (_read_binary if data.startswith(_BINARY_MAGIC) else _read_text)(data)
    status = _STATUS_BY_HUNDREDS[code // 100] if 0 <= code < 600 else Status.FAILED
    return SolFileContent(
        status, values if len(values) else None, " ".join(message.decode(errors="replace").split())
    )


def _read_text(data: bytes) -> tuple[bytes, Floats, int]:
    message, _, remainder = data.partition(b"\nOptions")
    numbers, _, trailer = remainder.partition(b"objno")
    fields = numbers.split()
    option_count = int(fields[0])
    value_count = int(fields[option_count + 4 if int(fields[2]) != 3 else option_count + 2])
    return message, np.array(fields[len(fields) - value_count :], dtype=float), int(trailer.split()[1])


def _read_binary(data: bytes) -> tuple[bytes, Floats, int]:
    """Each record is preceded and followed by its length."""
    records, offset = [], len(_BINARY_MAGIC)
    while offset < len(data):
        (size,) = struct.unpack_from("I", data, offset)
        records.append(data[offset + 4 : offset + 4 + size])
        offset += size + 8
    empty_index = records.index(b"")
    _options, _duals, values, trailer = records[empty_index + 1 : empty_index + 5]
    return b" ".join(records[:empty_index]), np.frombuffer(values).copy(), struct.unpack("ii", trailer)[1]
