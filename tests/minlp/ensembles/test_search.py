"""Both methods for tree ensembles, compared with enumeration and with SCIP."""

import itertools
from dataclasses import replace

import numpy as np
import pyscipopt
import pytest

import thalweg as tw
from thalweg import graph
from thalweg.graph.tree_ensemble import LEAF, TreeEnsemble, apply_ensemble
from thalweg.minlp.ensembles import search
from thalweg.support.errors import InputError

VALUES = np.arange(6.0)


def create_ensemble(rng, tree_count=6, output_count=1, categorical_input=None, input_count=3):
    """Random complete trees of depth 3. Thresholds are multiples of 0.5, and some leaves are unreachable."""
    nodes = np.arange(15 * tree_count)
    offsets = nodes % 15
    input_index = np.where(offsets < 7, rng.integers(0, input_count, len(nodes)), LEAF)
    categories = {
        int(node): np.flatnonzero(rng.random(6) < 0.5)
        for node in np.flatnonzero(input_index == categorical_input)
    }
    thresholds, values = rng.integers(0, 10, len(nodes)) / 2, rng.normal(size=(len(nodes), output_count))
    return TreeEnsemble(
        input_count,
        nodes[::15],
        input_index,
        thresholds,
        nodes + offsets + 1,
        nodes + offsets + 2,
        values,
        categories,
    )


def apply_trees(ensemble, x):
    return apply_ensemble(ensemble, graph.as_expr(x).reshape(1, -1))[0]


def build_case(name, rng, x):
    """Return an objective and constraints over the integer vector `x`."""
    first, second = create_ensemble(rng, categorical_input=2), create_ensemble(rng, output_count=3)
    y, z = apply_trees(first, x)[0], apply_trees(second, x)
    match name:
        case "linear":
            return y + 0.3 * x[0], [x @ rng.normal(size=3) <= 1, x[0] + x[1] == 5]
        case "ensemble_constraint":
            return y - z[0], [z[1] >= 1, z[2] + y <= 2]
        case "nonlinear":
            return y * z[0] + (x[1] - 2) ** 2, [x[0] * x[1] <= 6]
        case "separable":
            cost = 0.3 * abs(x[0] - 2.2) - graph.log(x[1]) + 1 / (x[2] - 2.5)
            return y + z[0] + cost, [((x - 2) ** 2).sum() <= 7, x[1] >= 1]
        case "links":
            return -graph.sigmoid(0.2 - 0.3 * y), [graph.softmax(z)[0] >= 0.5]
        case "transformed_inputs":
            return apply_trees(second, [5 - x[0], (x[1] * 0.1 + 0.2) / 0.1, 2.5]).sum() + y, []
        case "derived_inputs":
            return apply_trees(second, [x[0] - x[1], x[2], x[2]])[0], [y <= 0]
        case "nested":
            return apply_trees(second, [x[0], y + 2, x[1] * x[2] / 5 + 0.01])[0], []
        case _:
            return graph.constant(0.0), [y >= 5, z[0] <= -1]  # often infeasible


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("name", "method"),
    [
        *itertools.product(
            ["linear", "ensemble_constraint", "transformed_inputs", "derived_inputs", "feasibility"],
            ["auto", "bb"],
        ),
        *itertools.product(["nonlinear", "separable", "links", "nested"], ["auto"]),
    ],
)
def test_integer_problem_matches_enumeration(name, method, seed):
    problem = tw.Problem()
    x = problem.integer("x", 0, 5, 3)
    objective, constraints = build_case(name, np.random.default_rng(seed), x)
    problem.minimize(objective)
    problem.require(constraints)
    evaluator = graph.Evaluator([objective, *constraints])
    rows = [evaluator({x: point}) for point in itertools.product(VALUES, repeat=3)]
    expected = min((row[0] for row in rows if all(row[1:])), default=None)
    result = problem.solve(gap=1e-7, method=method)
    assert result.status == ("infeasible" if expected is None else "optimal")
    assert result.objective == pytest.approx(expected, abs=2e-6)


@pytest.mark.parametrize(("seed", "upper"), [(1, np.inf), (3, 5)])
def test_continuous_problem_matches_scip_on_the_written_file(seed, upper, tmp_path):
    rng = np.random.default_rng(seed)
    problem = tw.Problem()
    x, slack = problem.continuous("x", 0, [5, 5, upper]), problem.continuous("slack", 0)
    y = apply_trees(create_ensemble(rng), [x[0], x[1] + 0.3 * x[0], x[2]])[0]
    problem.require(
        x.sum() + slack >= 9.3, apply_trees(create_ensemble(rng), x)[0] <= 0.5, x[0] * x[1] <= 7.1
    )
    problem.minimize(y + 0.5 * slack + 0.2 * x[2] + 0.1 * (x[0] - 1) ** 2)
    result = problem.solve(gap=1e-6)
    problem.write_nl(tmp_path / "trees.nl")
    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(str(tmp_path / "trees.nl"))
    scip.optimize()
    assert result.status == scip.getStatus() == "optimal"
    assert result.objective == pytest.approx(scip.getObjVal(), abs=2e-4)


def create_step(threshold):
    """One tree: 0 up to `threshold`, and 1 above it."""
    children = np.array([1, 0, 0])
    values = np.array([[0.0], [0.0], [1.0]])
    return TreeEnsemble(
        1, np.array([0]), np.array([0, LEAF, LEAF]), np.full(3, threshold), children, 2 * children, values, {}
    )


@pytest.mark.parametrize(("limit", "expected"), [(2.5, 0.0), (np.nextafter(2.5, 3), 1.0)])
@pytest.mark.parametrize("is_row", [False, True])
def test_limit_at_a_threshold_selects_the_exact_side(limit, expected, is_row):
    problem = tw.Problem()
    x = problem.continuous("x", 0, 5 if is_row else limit)
    problem.require([x <= limit] * is_row)
    problem.maximize(apply_trees(create_step(2.5), [x])[0])
    result = problem.solve()
    assert (result.status, result.objective) == ("optimal", expected)
    assert result[x] <= limit


def test_unbounded_inputs():
    problem = tw.Problem()
    x = problem.continuous("x")
    step = apply_trees(create_step(2.5), [x])[0]
    problem.minimize(abs(x) - 3 * step)
    result = problem.solve()
    assert result.status == "optimal" and 2.5 < result[x] < 2.5001
    problem.minimize(step - x)
    assert problem.solve().status == "unbounded"


def test_small_variables_are_scaled():
    problem = tw.Problem()
    x = problem.continuous("x", 0, 1e-6)
    problem.minimize(1e6 * x - apply_trees(create_step(3e-7), [x])[0])
    result = problem.solve()
    assert result.status == "optimal" and result.objective == pytest.approx(-0.7) and result[x] > 3e-7


def test_node_limit_leaves_a_valid_bound():
    problem = tw.Problem()
    x = problem.continuous("x", 0, 5, 6)
    problem.minimize(apply_trees(create_ensemble(np.random.default_rng(0), 80, input_count=6), x)[0])
    stopped, finished = problem.solve(node_limit=3), problem.solve()
    assert (stopped.status, finished.status) == ("limit", "optimal")
    assert -np.inf < stopped.bound < finished.objective <= stopped.objective


def test_cutoff_callback_and_pool():
    problem = tw.Problem()
    x = problem.continuous("x", 0, 5, 6)
    prediction = apply_trees(create_ensemble(np.random.default_rng(1), 40, input_count=6), x)[0]
    problem.maximize(prediction)
    result = problem.solve()
    assert len(result.solutions) > 1
    assert all(solution[prediction] == pytest.approx(solution.objective) for solution in result.solutions)
    assert problem.solve(cutoff=result.objective).objective == pytest.approx(result.objective)
    assert problem.solve(cutoff=result.objective + 0.1).limit == "cutoff"
    assert problem.solve(solution_limit=1).status == "limit"
    with pytest.raises(InputError, match="tree ensemble is not differentiable"):
        result.get_reduced_cost(x)
    with pytest.raises(InputError, match="'local' needs derivatives"):
        problem.solve(method="local")


def test_disjunctions_and_conflicts_with_trees():
    problem = tw.Problem()
    x = problem.continuous("x", 0, 5, 2)
    step = apply_trees(create_step(2.5), [x[0]])[0]
    problem.minimize(tw.floor(x[0]) - 3 * step - 0.1 * x[1])
    result = problem.solve()
    assert result.status == "optimal" and result.objective == pytest.approx(-1.5)
    problem.require_sos(x, kind=1)
    assert problem.solve().objective == pytest.approx(-1.0)
    problem.require(step >= 1, name="high")
    problem.require(x[0] + x[1] <= 20, name="slack")
    problem.require(x[0] <= 2, name="low")
    assert problem.find_conflict() == ["high", "low"]


def test_milp_form_takes_over_from_the_input_search(monkeypatch):
    problem = tw.Problem()
    x, slack = problem.continuous("x", 0, 5, 3), problem.continuous("slack", 0, shape=2)
    problem.require(x.sum() + slack[0] >= 9.3, x[0] - x[1] + slack[1] >= 2.2)
    problem.minimize(apply_trees(create_ensemble(np.random.default_rng(0)), x)[0] + slack.sum())
    expected = problem.solve(gap=1e-7).objective
    monkeypatch.setattr(search, "_PARAMETERS", replace(search._PARAMETERS, base_subproblems=-1000))
    result = problem.solve(gap=1e-7)
    assert result.status == "optimal" and result.objective == pytest.approx(expected, abs=2e-6)
