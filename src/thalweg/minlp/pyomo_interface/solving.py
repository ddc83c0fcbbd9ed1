"""Solving the .nl file that Pyomo has written, and the values of its import suffixes."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, TextIO

import numpy as np

from thalweg.minlp.core.instance import ProblemInstance
from thalweg.minlp.core.result import Result
from thalweg.minlp.core.solve_log import ProgressLogger, format_result
from thalweg.minlp.io.keywords import parse_keywords
from thalweg.minlp.io.reader import NlContentError, read_header_and_instance
from thalweg.minlp.pyomo_interface.embedding import get_function_builder
from thalweg.minlp.solve import solve
from thalweg.support.errors import InputError
from thalweg.support.files import PathLike
from thalweg.support.progress import print_to_stderr

_REDUCED_COST_SUFFIXES = ("rc", "ipopt_zL_out", "ipopt_zU_out")
MULTIPLIER_SUFFIXES = ("dual", *_REDUCED_COST_SUFFIXES)


def solve_model_file(
    path: PathLike,
    keywords: Iterable[tuple[str, Any]],
    terminal_streams: Collection[TextIO],
    log_streams: Collection[TextIO],
    add_sos: Callable[[ProblemInstance], ProblemInstance] | None,
) -> Result:
    """Solve the .nl file `path` with the AMPL options `keywords`.

    The log goes to `log_streams` and, unless an option silences it, to `terminal_streams`. `add_sos` adds
    the special ordered sets that the file lacks.
    """
    options, quiet, notices = parse_keywords(keywords)
    for notice in notices:
        print_to_stderr(notice)
    try:
        _, instance = read_header_and_instance(path, get_function_builder)
    except NlContentError as error:  # a line of a temporary file means nothing to the user
        raise InputError(f"Thalweg cannot solve this model: {error.reason}.") from None
    if add_sos:
        instance = add_sos(instance)

    def write_line(line: str) -> None:
        for stream in (*(() if quiet else terminal_streams), *log_streams):
            print(line, file=stream, flush=True)

    result = solve(instance, options, ProgressLogger(instance, write_line))
    write_line(format_result(result))
    return result


def compute_suffix_values(result: Result, suffix: str) -> list[float]:
    """Return the values of `suffix`, one of `MULTIPLIER_SUFFIXES`: by row for `dual`, otherwise by column."""
    values = result.multipliers.duals if suffix == "dual" else result.multipliers.reduced_costs
    if suffix.startswith("ipopt_"):
        is_at_lower_bound = (values > 0) != result.instance.maximize
        values = np.where(is_at_lower_bound == (suffix == "ipopt_zL_out"), values, 0.0)
    return [float(value) for value in values]
