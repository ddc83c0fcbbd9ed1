"""`thalweg STUB -AMPL [name=value ...]`: how AMPL, Pyomo and JuMP call a solver.

As in other AMPL solvers, `-s` may replace `-AMPL`, and `-=` lists the options.
"""

import os
from collections.abc import Sequence
from functools import partial

from thalweg.support.errors import InputError


def run(arguments: Sequence[str]) -> int:
    """Read STUB.nl and write STUB.sol, given the command-line `arguments`.

    The protocol puts the log on stdout, and every solver status in the file rather than the exit status.
    """
    from thalweg.minlp.io.keywords import format_keyword_help

    if "-=" in arguments:
        print(format_keyword_help())
        return 0
    from thalweg.minlp.core.solve_log import ProgressLogger, format_result
    from thalweg.minlp.io.keywords import parse_keywords, split_arguments, split_option_string
    from thalweg.minlp.io.reader import read_header_and_instance
    from thalweg.minlp.io.solution import write_solution
    from thalweg.minlp.solve import solve

    stub, *keyword_arguments = [argument for argument in arguments if argument not in ("-AMPL", "-s")] or [""]
    if not stub:
        raise InputError("The problem file is missing. Usage: thalweg FILE.nl -AMPL [time_limit=60]")
    stub = stub.removesuffix(".nl")
    environment_keywords = split_option_string(os.environ.get("thalweg_options", ""))  # noqa: SIM112
    options, quiet, notices = parse_keywords([*environment_keywords, *split_arguments(keyword_arguments)])
    write_line = partial(print, flush=True)
    for notice in notices:
        write_line(notice)
    header, instance = read_header_and_instance(f"{stub}.nl")
    result = solve(instance, options, None if quiet else ProgressLogger(instance, write_line))
    write_solution(f"{stub}.sol", header, result)
    if not quiet:
        write_line(format_result(result))
    return 0
