"""Optimising over tree ensembles: Thalweg against PySCIPOpt-ML on SCIP, and OMLT on HiGHS.

    python benchmarks/trees.py [--only '*-100x*'] [--time-limit 12] [--jobs 2]

The models are fitted to a seeded function with noise. Each solve runs on one thread of a worker. Thalweg's
time includes `embed`; the peers' times exclude building their models. A timeout counts as the time limit.
The exit status is 1 if a result of Thalweg disagrees with the model's `predict` or with a peer.
"""

import argparse
import re
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from importlib import import_module
from multiprocessing import get_context
from statistics import geometric_mean
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import numpy as np

GAP = 1e-4
ROW_COUNT = 2000
PREDICTION_TOLERANCE = 1e-5  # XGBoost sums in float32
PEER_MARGIN = 1e-4  # without one, SCIP's point may select leaves on both sides of a threshold


class Case(NamedTuple):
    library: str
    tree_count: int
    input_count: int
    constraints: str

    @property
    def name(self):
        return f"{self.library}-{self.tree_count}x{self.input_count}-{self.constraints}"


CASES = [
    Case("lightgbm", 100, 4, "none"),
    Case("lightgbm", 100, 10, "linear"),
    Case("lightgbm", 300, 7, "none"),
    Case("lightgbm", 500, 5, "linear"),
    Case("lightgbm", 100, 6, "ensemble"),
    Case("xgboost", 100, 5, "linear"),
    Case("xgboost", 200, 10, "none"),
    Case("xgboost", 500, 6, "none"),
    Case("boosting", 200, 4, "ensemble"),
    Case("boosting", 300, 8, "none"),
    Case("forest", 100, 6, "linear"),
]


class SolveOutcome(NamedTuple):
    is_proved: bool
    seconds: float
    objective: float
    prediction: float
    """The library's own prediction at the returned point."""


def fit_model(case, seed):
    """Return a model of a sum of waves and a bowl, and the lower quintile of its training targets."""
    from lightgbm import LGBMRegressor
    from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
    from xgboost import XGBRegressor

    rng = np.random.default_rng([seed, case.tree_count, case.input_count])
    X, scale = rng.random((ROW_COUNT, case.input_count)), case.input_count**-0.5
    waves = np.sin(X @ rng.normal(0, 5 * scale, (case.input_count, 6)) + rng.uniform(0, 6, 6)).sum(1)
    y = waves + 3 * scale * ((X - rng.random(case.input_count)) ** 2).sum(1) + rng.normal(0, 0.1, ROW_COUNT)
    settings = {"n_estimators": case.tree_count, "random_state": 0}
    learning_rate = min(0.1, 25 / case.tree_count)
    model = {
        "lightgbm": LGBMRegressor(**settings, learning_rate=learning_rate, n_jobs=1, verbose=-1),
        "xgboost": XGBRegressor(**settings, learning_rate=learning_rate, max_depth=4, n_jobs=1),
        "boosting": GradientBoostingRegressor(**settings, learning_rate=learning_rate),
        "forest": RandomForestRegressor(**settings, max_depth=6),
    }[case.library]
    return model.fit(X, y), np.quantile(y, 0.2)


def fit_models(case):
    """Return the model to minimise, and a model and its upper limit for each ensemble constraint."""
    return fit_model(case, 1)[0], [fit_model(case, 2)] if case.constraints == "ensemble" else []


def list_linear_constraints(case, x):
    if case.constraints != "linear":
        return []
    return [sum(x) <= 0.35 * len(x), x[0] + x[1] >= 0.9, x[2] - x[3] <= 0.1]


def solve_with_thalweg(case, models, time_limit):
    import thalweg as tw
    from thalweg.minlp.solve import warm_up

    def solve(limit):
        problem = tw.Problem()
        x = problem.continuous("x", 0, 1, case.input_count)
        problem.minimize(tw.embed(models[0], x))
        problem.require(list_linear_constraints(case, list(x)))
        problem.require([tw.embed(model, x) <= upper for model, upper in models[1]])
        return problem.solve(limit, GAP, threads=1)

    warm_up()
    solve(0)  # imports the converters
    start_time = perf_counter()
    result = solve(time_limit)
    return result.status == "optimal", perf_counter() - start_time, result.objective, result.point


def solve_with_pyscipopt_ml(case, models, time_limit):
    import pyscipopt
    from pyscipopt_ml import add_predictor_constr

    scip = pyscipopt.Model()
    scip.hideOutput()
    x = [scip.addVar(lb=0, ub=1) for _ in range(case.input_count)]
    outputs = [scip.addVar(lb=None, ub=upper) for upper in (None, *(upper for _, upper in models[1]))]
    for index, model in enumerate((models[0], *(model for model, _ in models[1]))):
        if case.library == "xgboost":  # PySCIPOpt-ML does not read the list that XGBoost 3.1 writes here
            model_text = re.sub(rb'("base_score":")\[(.*?)\]', rb"\1\2", model.get_booster().save_raw("json"))
            model.get_booster().save_raw = lambda raw_format, text=model_text: text
        add_predictor_constr(
            scip, model, np.array([x]), np.array([[outputs[index]]]), f"m{index}_", epsilon=PEER_MARGIN
        )
    scip.addConss(list_linear_constraints(case, x))
    scip.setObjective(outputs[0])
    scip.setParams({"limits/time": time_limit, "limits/gap": GAP})
    scip.optimize()
    if not scip.getNSols():
        return False, scip.getSolvingTime(), np.inf, None
    point = np.array([scip.getVal(variable) for variable in x])
    return scip.getStatus() in ("optimal", "gaplimit"), scip.getSolvingTime(), scip.getObjVal(), point


def export_onnx(model):
    """Return the trees of `model` in the form that OMLT reads, and the constant that they omit."""
    from onnx import TensorProto, helper

    from thalweg.surrogate.converters.trees.conversion import find_tree_library

    source = import_module(f"thalweg.surrogate.converters.trees.{find_tree_library(model)}").read_model(model)
    trees, is_leaf = source.ensemble, source.ensemble.input_index < 0
    nodes = np.arange(len(is_leaf))
    tree_ids = np.searchsorted(trees.roots, nodes, "right") - 1
    roots = trees.roots[tree_ids]
    attributes = {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": nodes - roots,
        "nodes_featureids": np.maximum(trees.input_index, 0),
        "nodes_values": np.where(is_leaf, 0.0, trees.threshold),
        "nodes_modes": np.where(is_leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, trees.left - roots),
        "nodes_falsenodeids": np.where(is_leaf, 0, trees.right - roots),
        "target_treeids": tree_ids[is_leaf],
        "target_nodeids": (nodes - roots)[is_leaf],
        "target_weights": trees.values[is_leaf, 0],
    }
    node = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], **{name: array.tolist() for name, array in attributes.items()}
    )
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None, size])]
        for name, size in (("x", trees.input_count), ("y", 1))
    )
    return helper.make_model(helper.make_graph([node], "trees", inputs, outputs)), float(
        np.sum(source.offset)
    )


def solve_with_omlt(case, models, time_limit):
    import highspy
    import pyomo.environ as pyo
    from omlt import OmltBlock
    from omlt.gbt import GBTBigMFormulation, GradientBoostedTreeModel

    problem, indices = pyo.ConcreteModel(), range(case.input_count)
    problem.x, problem.rows = pyo.Var(indices, bounds=(0, 1)), pyo.ConstraintList()
    for index, (model, upper) in enumerate([(models[0], None), *models[1]]):
        onnx_model, offset = export_onnx(model)
        problem.add_component(f"trees{index}", block := OmltBlock())
        bounds = dict.fromkeys(indices, (0, 1))
        block.build_formulation(GBTBigMFormulation(GradientBoostedTreeModel(onnx_model, None, bounds)))
        for input_index in indices:
            problem.rows.add(block.inputs[input_index] == problem.x[input_index])
        if upper is None:
            problem.objective = pyo.Objective(expr=block.outputs[0] + offset)
        else:
            problem.rows.add(block.outputs[0] + offset <= upper)
    for constraint in list_linear_constraints(case, list(problem.x.values())):
        problem.rows.add(constraint)
    highs = highspy.Highs()
    for name, value in {
        "output_flag": False,
        "threads": 1,
        "time_limit": time_limit,
        "mip_rel_gap": GAP,
    }.items():
        highs.setOptionValue(name, value)
    with TemporaryDirectory() as directory:
        problem.write(f"{directory}/trees.lp")
        highs.readModel(f"{directory}/trees.lp")
    start_time = perf_counter()
    highs.run()
    is_proved = highs.getModelStatus() == highspy.HighsModelStatus.kOptimal
    # Its point lies on thresholds, where `predict` may select other leaves.
    return is_proved, perf_counter() - start_time, highs.getInfo().objective_function_value, None


SOLVERS = {"thalweg": solve_with_thalweg, "pyscipopt-ml": solve_with_pyscipopt_ml, "omlt": solve_with_omlt}


def run_solver(solver, case, models, time_limit):
    warnings.simplefilter("ignore")
    is_proved, seconds, objective, point = SOLVERS[solver](case, models, time_limit)
    objective = np.inf if objective is None else objective
    prediction = np.inf if point is None else float(models[0].predict(point[None])[0])
    return SolveOutcome(is_proved, seconds if is_proved else time_limit, objective, prediction)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="*", help="a pattern of case names")
    parser.add_argument("--solvers", nargs="+", default=list(SOLVERS), choices=list(SOLVERS))
    parser.add_argument("--time-limit", type=float, default=12)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    cases = [case for case in CASES if fnmatch(case.name, arguments.only)]
    outcomes, has_error = {solver: [] for solver in arguments.solvers}, False
    print(f"{'':28}", *(f"{solver:>24}" for solver in outcomes))
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        futures = [
            {
                solver: pool.submit(run_solver, solver, case, models, arguments.time_limit)
                for solver in outcomes
            }
            for case, models in zip(cases, list(pool.map(fit_models, cases)), strict=True)
        ]
        for case, case_futures in zip(cases, futures, strict=True):
            row = {solver: future.result() for solver, future in case_futures.items()}
            cells = []
            for solver, outcome in row.items():
                outcomes[solver].append(outcome)
                cells.append(
                    f"{outcome.objective:.5f} {'' if outcome.is_proved else '>'}{outcome.seconds:.2f} s"
                )
            print(f"{case.name:28}", *(f"{cell:>24}" for cell in cells), flush=True)
            if (ours := row.get("thalweg")) and not is_consistent(ours, row.values()):
                print(f"{case.name}: inconsistent: {row}")
                has_error = True
    means = {
        solver: geometric_mean(outcome.seconds for outcome in column) for solver, column in outcomes.items()
    }
    for solver, column in outcomes.items():
        proved_count, ratio = (
            sum(outcome.is_proved for outcome in column),
            means[solver] / min(means.values()),
        )
        print(f"{solver}: {proved_count} proved, geometric mean {means[solver]:.3f} s ({ratio:.1f}x)")
    sys.exit(has_error)


def is_consistent(ours, all_outcomes):
    """Return whether `ours` matches `predict` and, if it is proved, no peer has a lower objective."""
    best_objective = min(outcome.objective for outcome in all_outcomes)
    is_beaten = best_objective < ours.objective - GAP * abs(ours.objective) - PREDICTION_TOLERANCE
    return abs(ours.objective - ours.prediction) <= PREDICTION_TOLERANCE and not (
        ours.is_proved and is_beaten
    )


if __name__ == "__main__":
    main()
