"""`thalweg solve FILE`."""

import argparse
import math
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thalweg.cli.output import print_json
from thalweg.minlp.core.options import METHODS, SolveOptions
from thalweg.support.progress import print_to_stderr

if TYPE_CHECKING:
    from thalweg.minlp.core.result import Result
    from thalweg.minlp.problem import Problem


def add_termination_options(parser: argparse.ArgumentParser, time_limit: float) -> None:
    """Add `--time-limit`, with the default `time_limit`, and `--gap` to the `parser` of a solving command."""
    default_text = f"{time_limit:g}" if math.isfinite(time_limit) else "none"
    parser.add_argument(
        "--time-limit", type=float, default=time_limit, metavar="S", help=f"seconds (default: {default_text})"
    )
    parser.add_argument(
        "--gap",
        type=float,
        default=SolveOptions.gap,
        metavar="G",
        help="relative gap at which a solution is optimal (default: 1e-4)",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", type=Path, metavar="FILE", help=".nl (with names from .col and .row), .lp or .mps"
    )
    add_termination_options(parser, math.inf)
    parser.add_argument(
        "--method",
        choices=METHODS,
        default="auto",
        help="auto picks a method that proves its answer; bb and oa prove only convex problems; "
        "local is one local solve",
    )
    parser.add_argument(
        "--feasibility-tolerance",
        type=float,
        default=SolveOptions.feasibility_tolerance,
        metavar="T",
        help="largest scaled constraint violation in a solution (default: %(default)g)",
    )
    parser.add_argument("--node-limit", type=float, default=math.inf, metavar="N")
    parser.add_argument("--threads", type=int, metavar="N", help="search threads (default: all cores)")
    parser.add_argument("--cutoff", type=float, metavar="V", help="ignore points with a worse objective")
    parser.add_argument(
        "--solution-limit", type=int, metavar="N", help="stop after N successively better points"
    )
    parser.add_argument(
        "--solutions",
        dest="pool_size",
        type=int,
        metavar="N",
        help="also report up to N of the best distinct points",
    )
    parser.add_argument("--duals", action="store_true", help="also report duals and reduced costs")
    parser.add_argument(
        "--find-conflict",
        action="store_true",
        help="if the problem is infeasible, name an irreducible set of conflicting constraints and bounds",
    )
    parser.add_argument(
        "--plot", type=Path, metavar="OUT.png", help="draw the best point and the bound over time"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="suppress the progress log")


def _add_requested_details(
    report: dict[str, Any], args: argparse.Namespace, problem: "Problem", result: "Result"
) -> None:
    if args.pool_size:
        report["solutions"] = [
            {"objective": solution.objective, "values": solution.values} for solution in result.solutions
        ]
    if args.find_conflict and result.status == "infeasible":
        with warnings.catch_warnings(record=True) as caught_warnings:
            report["conflict"] = problem.find_conflict(args.time_limit, args.feasibility_tolerance)
        for warning in caught_warnings:
            print_to_stderr(str(warning.message))
    if args.duals:
        instance, (duals, reduced_costs) = result.instance, result.multipliers
        report["duals"] = dict(zip(instance.row_names, duals.tolist(), strict=True))
        report["reduced_costs"] = dict(zip(instance.column_names, reduced_costs.tolist(), strict=True))


def _print_report(report: dict[str, Any], result: "Result") -> None:
    from thalweg.minlp.core.solve_log import format_objective, format_result

    def print_values(values: dict[str, float]) -> None:
        name_width = min(max(map(len, values), default=0), 40)
        for name, value in values.items():
            print(f"{name:<{name_width}} = {format_objective(value)}")

    print(format_result(result))
    if result.max_violation is not None:
        print(f"maximum constraint violation: {result.max_violation:.2g}")
    print_values(report["values"])
    for key in "duals", "reduced_costs":
        if key in report:
            print(f"\n{key.replace('_', ' ')}:")
            print_values(report[key])
    for rank, solution in enumerate(report.get("solutions", [])[1:], 2):
        print(f"\nsolution {rank}, objective {format_objective(solution['objective'])}:")
        print_values(solution["values"])
    if "conflict" in report:
        print("conflict:", *report["conflict"], sep="\n  ")


def run(args: argparse.Namespace) -> None:
    from thalweg.minlp.core.result import SolveProgress
    from thalweg.minlp.problem import read_problem

    if args.plot:
        from thalweg.minlp.plot import check_plot_path

        check_plot_path(args.plot, args.file)
    history: list[SolveProgress] = []
    problem = read_problem(args.file)
    result = problem.solve(
        time_limit=args.time_limit,
        gap=args.gap,
        method=args.method,
        node_limit=args.node_limit,
        feasibility_tolerance=args.feasibility_tolerance,
        threads=args.threads,
        cutoff=args.cutoff,
        solution_limit=args.solution_limit,
        pool_size=1 if args.pool_size is None else args.pool_size,
        log=not args.quiet,
        progress_callback=history.append if args.plot else None,
    )
    report = result.to_dict()
    try:
        _add_requested_details(report, args, problem, result)
    finally:  # an error in the details does not lose the result
        if args.json:
            print_json(report)
        else:
            _print_report(report, result)
    if args.plot:
        from thalweg.minlp.plot import plot_bounds

        plot_bounds(history, result, args.file.stem, args.plot)
        print_to_stderr(f"Wrote {args.plot}")
