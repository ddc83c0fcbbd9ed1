import numpy as np
import pytest

import thalweg as tw


def test_the_start_selects_the_local_optimum():
    for start, expected in (-0.5, -0.5 * np.pi), (3, 1.5 * np.pi):
        problem = tw.Problem()
        x = problem.continuous("x", -3, 6, start=start)
        problem.minimize(tw.sin(x))
        result = problem.solve(method="local")
        assert (result.status, result.bound, result.nodes) == ("local", -np.inf, 0)
        assert result[x] == pytest.approx(expected, abs=1e-6)


def test_linear_quadratic_control_matches_the_riccati_recursion():
    step_count, h = 400, 0.01
    problem = tw.Problem()
    state, control = problem.continuous("x", shape=step_count + 1), problem.continuous("u", shape=step_count)
    problem.require(state[0] == 1, name="initial")
    problem.require(state[1:] == (1 + h) * state[:-1] + h * control)
    problem.minimize(h * ((state[:-1] ** 2).sum() + (control**2).sum()))
    cost_to_go = 0.0
    for _ in range(step_count):
        cost_to_go = h + (1 + h) ** 2 * cost_to_go / (1 + h * cost_to_go)
    result = problem.solve(method="local")
    assert result.objective == pytest.approx(cost_to_go, rel=1e-7)
    assert result.get_dual("initial") == pytest.approx(2 * cost_to_go, rel=1e-6)


def test_integers_are_relaxed_then_rounded():
    problem = tw.Problem()
    x, count = problem.continuous("x"), problem.integer("n", 0, 10)
    problem.minimize((count - 3.3) ** 2 + (x - count) ** 2)
    result = problem.solve(method="local")
    assert (result.status, result[count], result[x]) == ("local", 3, pytest.approx(3))


def test_a_search_finds_integers_if_rounding_is_infeasible():
    problem = tw.Problem()
    x, choice = problem.continuous("x", 0, 5), problem.binary("choice", 3)
    problem.require(choice.sum() == 1, x >= [1, 2, 3] @ choice)
    problem.minimize((choice**2).sum() + (x - 4) ** 2)
    result = problem.solve(method="local")
    assert (result.status, result[choice].sum(), result[x]) == ("local", 1, pytest.approx(4, abs=1e-6))


def test_only_a_proof_gives_infeasible():
    problem = tw.Problem()
    x = problem.continuous("x", -3, 3, start=2)
    problem.require(tw.exp(-400 * (x + 1) ** 2) >= 0.5)  # feasible near x = -1, and flat at the start
    assert problem.solve(method="local").status == "failed"
    problem.require(x**2 >= 10)
    assert problem.solve(method="local").status == "infeasible"


def test_an_unbounded_problem_has_no_local_optimum():
    problem = tw.Problem()
    problem.minimize(problem.continuous("x", upper=1))
    result = problem.solve(method="local")
    assert result.status == "failed" and "without a local optimum" in result.message
