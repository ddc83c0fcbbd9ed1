"""MINLPLib instances through Thalweg, SCIP and Bonmin, with an audit of every answer.

    python benchmarks/minlplib.py DIRECTORY --save runs.jsonl  # all solvers
    python benchmarks/minlplib.py DIRECTORY --peers runs.jsonl --every 4  # Thalweg against saved runs
    python benchmarks/minlplib.py DIRECTORY --solvers thalweg,scip --part check  # the held-out families

DIRECTORY holds NAME.nl files and an index.csv with the columns name, best_known, best_bound, and either
family or both type and convex. --part splits the instances by the leading letters of their names, so that
instances from one generator are in the same part: two thirds of the name stems are for tuning.
The exit status is 1 if Thalweg gave a wrong answer.
"""

import argparse
import csv
import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from queue import Queue

from thalweg.minlp.compare import report
from thalweg.minlp.compare.runs import (
    SolverComparison,
    compute_mean_seconds,
    deserialize_run,
    find_missing_solvers,
    group_by_solver,
    serialize_run,
    verify_against_objective,
)
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.core.solve_log import format_objective

CONVEX_FAMILY = "convex_minlp"
MAX_GOOD_PRIMAL_GAP = 0.01


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory", type=Path)
    parser.add_argument(
        "--only", help="comma-separated patterns for names or families, such as 'nvs*,pooling'"
    )
    parser.add_argument("--part", choices=("tuning", "check"), help="default: both")
    parser.add_argument("--every", type=int, default=1, metavar="K", help="take each Kth instance")
    parser.add_argument("--offset", type=int, default=0, help="starting with this one")
    parser.add_argument("--solvers", help="default: thalweg,scip,bonmin,bonmin-oa; with --peers, thalweg")
    parser.add_argument("--peers", type=Path, help="saved runs of the solvers that are not run now")
    parser.add_argument("--save", type=Path, help="write the runs as JSON lines")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--time-limit", type=float, default=10)
    parser.add_argument("--threads", type=int, default=1, help="Thalweg's threads per solve")
    parser.add_argument("--jobs", type=int, default=1, help="instances at a time")
    return parser.parse_args()


def read_index(directory):
    with (directory / "index.csv").open() as index:
        instances = list(csv.DictReader(index))
    for instance in instances:
        if "family" not in instance:
            instance["family"] = CONVEX_FAMILY if instance["convex"] == "True" else instance["type"].lower()
    return instances


def get_name_stem(instance):
    return re.match(r"\d*[a-zA-Z]*", instance["name"]).group()


def select_part(instances, part):
    check_stems = set(sorted(set(map(get_name_stem, instances)))[2::3])
    return [i for i in instances if (get_name_stem(i) in check_stems) == (part == "check")]


def select_instances(args):
    instances = read_index(args.directory)
    if args.part:
        instances = select_part(instances, args.part)
    patterns = (args.only or "*").split(",")
    matching = [
        i for i in instances if any(fnmatch(i[key], p) for p in patterns for key in ("name", "family"))
    ]
    return matching[args.offset :: args.every]


def verify_against_index(run, instance, options):
    """Return `run`, marked as wrong if the index row `instance` refutes it.

    Thalweg's points must also pass its own check, `ProblemInstance.is_feasible`, which is stricter than the
    relative violation that `compare` allows every solver.
    """
    if run.solver.startswith("thalweg") and (run.scaled_violation or 0) > options.feasibility_tolerance:
        reason = f"its point has a scaled violation of {run.scaled_violation:.2g}"
        return replace(run, error_reason=run.error_reason or reason)
    if instance["best_known"] == "infeasible":
        is_wrong = run.objective is not None or run.status in ("optimal", "unbounded")
        return replace(run, error_reason="the problem is infeasible") if is_wrong else run
    if run.status == "unbounded":
        return replace(run, error_reason="the problem is bounded")
    best_bound = float(instance["best_bound"] or "nan")
    if run.objective is not None:
        excess = run.objective - best_bound if run.maximize else best_bound - run.objective
        if excess > 1e-3 * max(1, abs(best_bound)):
            return replace(run, error_reason=f"its point is past the known bound {best_bound:.9g}")
    return verify_against_objective(run, float(instance["best_known"]), options)


def load_saved_runs(path, skipped_solvers):
    runs = [deserialize_run(json.loads(line)) for line in path.read_text().splitlines()] if path else []
    return [run for run in runs if run.solver not in skipped_solvers]


def compute_primal_gap(run, instance):
    """Return the relative distance from the objective of `run` to the best known value, from 0 to 1.

    It is 1 without a point (Berthold, "Measuring the impact of primal heuristics", 2013).
    """
    if run.objective is None:
        return 1.0
    best_known = float(instance["best_known"])
    excess = best_known - run.objective if run.maximize else run.objective - best_known
    if excess <= SolveOptions.absolute_gap:
        return 0.0
    return min(1.0, excess / max(abs(best_known), abs(run.objective)))


def print_primal_gaps(runs, instances):
    feasible_instances = {i["name"]: i for i in instances if i["best_known"] != "infeasible"}
    print(f"\nPoints on {len(feasible_instances)} feasible instances")
    for solver, solver_runs in group_by_solver(r for r in runs if r.problem in feasible_instances).items():
        gaps = {run.problem: compute_primal_gap(run, feasible_instances[run.problem]) for run in solver_runs}
        poor_points = [f"{name} {gap:.0%}" for name, gap in gaps.items() if gap > MAX_GOOD_PRIMAL_GAP]
        print(
            f"{solver}: {len(gaps) - len(poor_points)} within {MAX_GOOD_PRIMAL_GAP:.0%} of the best known, "
            f"{sum(run.objective is None for run in solver_runs)} without a point, "
            f"mean primal gap {sum(gaps.values()) / len(gaps):.1%}"
        )
        if solver.startswith("thalweg") and poor_points:
            print(f"  above {MAX_GOOD_PRIMAL_GAP:.0%}: {', '.join(poor_points)}")


def format_outcome(run):
    outcome = "WRONG" if run.error_reason else run.status
    return f"{run.solver} {outcome:<10} {run.seconds:6.3f} s"


def format_instance_runs(runs):
    first = runs[0]
    values = f"{format_objective(first.objective):>13} {format_objective(first.bound):>13}"
    peers = " | ".join(map(format_outcome, runs[1:]))
    summary = f"{first.problem:<26} {format_outcome(first)} {values} {first.nodes or 0:>7} nodes"
    return f"{summary} | {peers} {first.error_reason} {first.message}".rstrip()


def print_summary(title, runs, time_limit):
    print(f"\n{title}\n{report.format_totals_table(runs, time_limit)}")
    (name, first_runs), *others = group_by_solver(runs).items()
    for peer, peer_runs in others:
        if len(peer_runs) == len(first_runs):
            ratio = compute_mean_seconds(first_runs, time_limit) / compute_mean_seconds(peer_runs, time_limit)
            print(f"{name} takes {ratio:.2f} of {peer}'s mean time")


def main():
    args = parse_arguments()
    options = SolveOptions(time_limit=args.time_limit, threads=args.threads)
    solvers = (args.solvers or ("thalweg" if args.peers else "thalweg,scip,bonmin,bonmin-oa")).split(",")
    for name, install_hint in find_missing_solvers(solvers).items():
        sys.exit(f"{name} is not installed: {install_hint}")
    instances = select_instances(args)
    saved = load_saved_runs(args.peers, solvers)
    comparisons = Queue()

    def measure_instance(instance):
        name = instance["name"]
        # Outer approximation proves nothing about a problem that is not convex.
        applicable_solvers = [
            solver for solver in solvers if solver != "bonmin-oa" or instance["family"] == CONVEX_FAMILY
        ]
        comparison = comparisons.get()
        try:
            runs = comparison.run_problem(args.directory / f"{name}.nl", name, applicable_solvers)
        finally:
            comparisons.put(comparison)
        runs = [verify_against_index(run, instance, options) for run in runs] + [
            run for run in saved if run.problem == name
        ]
        return [
            replace(run, status="limit") if run.seconds > 1.05 * args.time_limit + 0.2 else run
            for run in runs
        ]

    runs = []
    with ExitStack() as stack:
        for _ in range(args.jobs):
            comparisons.put(stack.enter_context(SolverComparison(solvers, options)))
        pool = ThreadPoolExecutor(args.jobs)
        stack.callback(pool.shutdown, cancel_futures=True)
        for instance_runs in filter(None, pool.map(measure_instance, instances)):
            runs += instance_runs
            print(format_instance_runs(instance_runs), flush=True)
            if args.save:
                args.save.write_text("".join(json.dumps(serialize_run(run)) + "\n" for run in runs))

    general_runs = [run for run in runs if run.solver != "bonmin-oa"]
    convex_names = {instance["name"] for instance in instances if instance["family"] == CONVEX_FAMILY}
    if general_runs:
        print_summary("All instances", general_runs, args.time_limit)
    if convex_names:
        print_summary(
            "Convex instances", [run for run in runs if run.problem in convex_names], args.time_limit
        )
    print_primal_gaps(general_runs, instances)
    if args.plot:
        report.plot_comparison(general_runs, args.time_limit, args.plot)
    thalweg_runs = [run for run in runs if run.solver.startswith("thalweg")]
    for run in thalweg_runs:
        if run.seconds > 1.05 * args.time_limit + 0.2:
            print(f"LATE  {run.problem}: {run.seconds:.2f} s")
        if run.error_reason:
            print(f"WRONG {run.problem}: {run.status}, but {run.error_reason}")
    return int(any(run.error_reason for run in thalweg_runs))


if __name__ == "__main__":
    sys.exit(main())
