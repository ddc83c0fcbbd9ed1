"""Time the compiled simplex method beside HiGHS on the re-solves of a branch-and-bound tree.

    python benchmarks/simplex.py FILE.nl ...

LPs are sampled from a short solve of each file. Each is solved, the range of one basic column is cut at its
value, and the re-solve is timed. HiGHS keeps the LP and its factors loaded and receives only that bound,
which is its best case. The compiled method loads and factorizes the entire LP, as it does at every node.
"""

import argparse
import copy
import statistics
import time
from pathlib import Path
from unittest import mock

import numpy as np

from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.io.reader import read_instance
from thalweg.minlp.solve import solve
from thalweg.minlp.subsolvers.highs import HighsLpSolver, LpStatus
from thalweg.minlp.subsolvers.linear_program import BASIC, LinearProgram
from thalweg.minlp.subsolvers.lp_solver import LpSolver

SAMPLE_INTERVAL = 10
MAX_SAMPLES = 30


def sample_programs(path, time_limit):
    programs, call_count, original_solve = [], 0, LpSolver.solve

    def record_and_solve(solver, *arguments):
        nonlocal call_count
        call_count += 1
        if call_count % SAMPLE_INTERVAL == 0:
            fields = {name: copy.copy(getattr(solver.lp, name)) for name in LinearProgram.fields}
            programs.append(LinearProgram(**fields))
            del programs[:-MAX_SAMPLES]
        return original_solve(solver, *arguments)

    with mock.patch.object(LpSolver, "solve", record_and_solve):
        solve(read_instance(path), SolveOptions(time_limit=time_limit, threads=1))
    return programs


def time_resolves(lp, rng):
    """Return the CPU seconds of the compiled method and of HiGHS, or None if `lp` has no column to cut."""
    compiled, highs = LpSolver(lp, Deadline()), HighsLpSolver(lp, Deadline())
    if compiled.solve() is not LpStatus.OPTIMAL or highs.solve() is not LpStatus.OPTIMAL:
        return None
    is_inside = (lp.column_status == BASIC) & (lp.x - lp.lower > 0.01) & (lp.upper - lp.x > 0.01)
    columns = np.flatnonzero((is_inside & np.isfinite(lp.lower))[: lp.column_count])
    if not len(columns):
        return None
    column = int(rng.choice(columns))
    lp.upper[column] = lp.lower[column] + 0.1 * (lp.x[column] - lp.lower[column])
    start = time.thread_time()
    compiled.solve()
    middle = time.thread_time()
    highs._solver.changeColBounds(column, lp.lower[column], lp.upper[column])
    highs.resume()
    return middle - start, time.thread_time() - middle


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--time-limit", type=float, default=1.0)
    args = parser.parse_args()
    rng, ratios = np.random.default_rng(0), []
    print("| Instance | Columns | Rows | Compiled, us | HiGHS, us | Ratio |\n" + "| --- " * 6 + "|")
    for path in args.files:
        programs = sample_programs(path, args.time_limit)
        if samples := [sample for lp in programs if (sample := time_resolves(lp, rng))]:
            compiled, highs = 1e6 * np.mean(samples, axis=0)
            ratios.append(highs / compiled)
            size = f"{programs[-1].column_count} | {programs[-1].row_count}"
            print(f"| {path.stem} | {size} | {compiled:.0f} | {highs:.0f} | {ratios[-1]:.1f} |")
    print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
