"""Reading .lp and .mps files into a `ProblemInstance`, through HiGHS's readers."""

import gzip
import io
import re
import zlib
from pathlib import Path
from typing import Any

import highspy
import numpy as np
from scipy.sparse import csc_array, csr_array

from thalweg import graph
from thalweg.graph import Expr
from thalweg.minlp.core.instance import MAX_COLUMNS, MAX_ROWS, NonlinearRowBlock, ProblemInstance
from thalweg.minlp.core.tolerances import INF
from thalweg.minlp.io.reader import MAX_FILE_BYTES, read_file_bytes
from thalweg.support.ascii_paths import create_ascii_directory
from thalweg.support.errors import InputError, require_within_limit

_END_KEYWORDS = {".lp": "end", ".mps": "endata"}
_HIGHS_OPTIONS = {"log_to_console": False, "small_matrix_value": 1e-12, "large_matrix_value": INF}
_HARMLESS_WARNING = re.compile("fixed format|inconsistent bounds|less than or equal to 1e-12")
_MAX_MESSAGE_LINES = 2


def get_highs_format(path: Path) -> str | None:
    """Return ".lp" or ".mps" if the name of `path` ends in it, with or without ".gz"; otherwise None."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return suffix if suffix in _END_KEYWORDS else None


def read_highs_instance(path: Path, file_format: str) -> ProblemInstance:
    """Return the problem in the file at `path`, whose `file_format` is ".lp" or ".mps"."""
    model = _parse_model(path, _read_text(path, file_format), file_format)
    lp = model.lp_
    column_count, row_count = lp.num_col_, lp.num_row_
    require_within_limit(column_count, MAX_COLUMNS, "variables")
    require_within_limit(row_count, MAX_ROWS, "constraints")
    if not column_count:
        raise InputError(f"{path} contains no variables in the {file_format} format.")
    names = list(lp.col_names_)
    if len(set(names)) < column_count:
        raise InputError(f"{path} declares a variable twice. Keep each column's entries together.")
    lower, upper = np.array(lp.col_lower_), np.array(lp.col_upper_)
    kinds = np.array([int(kind) for kind in lp.integrality_] or [0] * column_count)
    kind_type = highspy.HighsVarType
    is_semicontinuous = np.isin(kinds, [int(kind_type.kSemiContinuous), int(kind_type.kSemiInteger)])
    variables: dict[int, Expr] = {}

    def get_variable(column: int) -> Expr:
        if column not in variables:
            variables[column] = graph.variable(names[column])
        return variables[column]

    row_names = list(lp.row_names_) or [f"c{row}" for row in range(row_count)]
    blocks = []
    for column in np.flatnonzero(is_semicontinuous & ((lower > 0) | (upper < 0))).tolist():
        sign, threshold = (1.0, lower[column]) if lower[column] > 0 else (-1.0, -upper[column])
        magnitude = sign * get_variable(column)
        blocks.append(NonlinearRowBlock(len(row_names), threshold * (magnitude > 0) - magnitude))
        row_names.append(f"semicontinuous {names[column]}")
        lower[column], upper[column] = min(lower[column], 0.0), max(upper[column], 0.0)

    objective, hessian = graph.constant(lp.offset_), model.hessian_
    if hessian.dim_:  # the lower triangle of Q in x Q x / 2
        entries = _to_sparse(hessian, (hessian.dim_, hessian.dim_)).tocoo()
        for row, column, value in zip(
            *(part.tolist() for part in (*entries.coords, entries.data)), strict=True
        ):
            if value:
                objective += (value / 2 if row == column else value) * (
                    get_variable(row) * get_variable(column)
                )
    return ProblemInstance(
        column_names=names,
        lower=lower,
        upper=upper,
        is_integer=np.isin(kinds, [int(kind_type.kInteger), int(kind_type.kSemiInteger)]),
        start=np.full(column_count, np.nan),
        first_columns={variable: column for column, variable in variables.items()},
        maximize=lp.sense_ == highspy.ObjSense.kMaximize,
        cost=np.array(lp.col_cost_),
        objective=objective,
        row_names=row_names,
        row_lower=np.append(lp.row_lower_, [-INF] * len(blocks)),
        row_upper=np.append(lp.row_upper_, [0.0] * len(blocks)),
        linear=csr_array(_to_sparse(lp.a_matrix_, (len(row_names), column_count))),
        nonlinear_blocks=blocks,
    )


def _to_sparse(matrix: Any, shape: tuple[int, int]) -> csc_array:
    arrays = (
        np.array(matrix.value_, float),
        np.array(matrix.index_, np.int32),
        np.array(matrix.start_, np.int32),
    )
    return csc_array(arrays, shape=shape)


def _read_text(path: Path, file_format: str) -> str:
    data = read_file_bytes(path)
    if path.suffix.lower() == ".gz":
        try:
            with gzip.open(io.BytesIO(data)) as stream:
                data = stream.read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{path} is not a complete gzip file: {error}.") from None
        require_within_limit(len(data), MAX_FILE_BYTES, f"bytes in {path} after decompression")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()  # any line ending
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    # HiGHS reads a truncated .lp file without complaint.
    keyword = _END_KEYWORDS[file_format]
    if not re.search(rf"(?im)^[ \t]*{keyword}\s*(\\.*)?$", text):
        raise InputError(
            f"{path} has no line '{keyword.upper()}', so it is truncated or not an {file_format} file."
        )
    return text


def _parse_model(path: Path, text: str, file_format: str) -> Any:
    """Return HiGHS's model of `text`. A warning is an error too: it means that entries were ignored."""
    with create_ascii_directory() as directory:
        copy_path, log_path = Path(directory, f"problem{file_format}"), Path(directory, "log")
        copy_path.write_bytes(text.encode())
        highs: Any = highspy.Highs()  # type: ignore[no-untyped-call,unused-ignore]
        for name, value in (*_HIGHS_OPTIONS.items(), ("log_file", str(log_path))):
            highs.setOptionValue(name, value)
        status = highs.readModel(str(copy_path))
        highs.setOptionValue("log_file", "")
        log = log_path.read_text(encoding="utf-8", errors="replace").replace(str(copy_path), str(path))
    messages = [
        " ".join(line.partition(":")[2].split())
        for line in log.splitlines()
        if line.startswith(("ERROR", "WARNING")) and not _HARMLESS_WARNING.search(line)
    ]
    if status == highspy.HighsStatus.kError or messages:
        reason = "; ".join(messages[:_MAX_MESSAGE_LINES]) or "its syntax is invalid"
        raise InputError(f"HiGHS cannot read {path} as an {file_format} file: {reason}.")
    return highs.getModel()
