import doctest
import pickle

import numpy as np
import pytest

import thalweg as tw
from tests.minlp.io.samples import CONVEX_MODEL_OPTIMUM, build_convex_model, write_nl_file
from thalweg.minlp import problem


def test_the_example_in_the_docstring():
    assert doctest.testmod(problem) == (0, 7)


def test_arrays_scalars_and_names():
    p = tw.Problem()
    x = p.continuous("x", lower=[[0, 1, 2]], upper=5, shape=(2, 3))
    on = p.binary("on", shape=2)
    p.require(x <= 2 + 3 * on[:, None], x.sum() >= 14)
    p.minimize((x**2).sum() + np.array([1, 3]) @ on)
    r = p.solve(gap=1e-7)
    assert r.status == "optimal"
    assert r[on].tolist() == [1, 0]
    np.testing.assert_allclose(r[x], [[8 / 3] * 3, [2] * 3], atol=1e-2)
    assert r.objective == pytest.approx(64 / 3 + 13, rel=1e-6)
    assert r[x.sum()] == pytest.approx(14)
    assert r["x[1,2]"] == r[x][1, 2] == r[x[1, 2]]
    assert r.gap <= 1e-6 and r.bound <= r.objective
    assert pickle.loads(pickle.dumps(r)).values == r.values


@pytest.mark.parametrize(
    ("condition", "feasible_point", "infeasible_point"),
    [
        (lambda x: x[0] <= 1, [1, 9], [1.1, 0]),
        (lambda x: x[0] >= x[1], [1, 1], [1, 1.1]),
        (lambda x: np.float64(2) <= x, [2, 3], [3, 1]),
        (lambda x: np.array([1, 2]) == x, [1, 2], [1, 1.9]),
        (lambda x: x[0] <= np.array([3, 1, np.inf]), [1, 0], [2, 0]),
        (lambda x: (x >= 0) & (x <= 1), [0, 1], [0, 2]),
        (lambda x: (x[i] >= i for i in range(2)), [0, 1], [1, 0]),
        (lambda x: [[x[0] == 1], sum([]) <= 3], [1, 0], [0, 0]),
        (lambda x: tw.log(x[0]) <= 5, [1, 0], [-1, 0]),
        (lambda x: tw.log(x[0]) <= 5, [1, 0], [0, 0]),
        (lambda x: 1e6 * x[0] <= 1e6, [1 + 1e-13, 0], [1 + 1e-11, 0]),
        (lambda x: 1e-6 * x[0] <= 1e-6, [1 + 1e-7, 0], [1 + 1e-5, 0]),
        (lambda x: x[0] <= 0, [1e-15, 0], [1e-13, 0]),
    ],
)
def test_each_way_to_state_a_constraint(condition, feasible_point, infeasible_point):
    p = tw.Problem()
    p.require(condition(p.continuous("x", shape=2)))
    assert p.build_instance().is_feasible(np.array(feasible_point, dtype=float))
    assert not p.build_instance().is_feasible(np.array(infeasible_point, dtype=float))


def test_the_check_names_the_violated_constraint():
    p = tw.Problem()
    n, x = p.integer("n", 0, 9), p.continuous("x", 0, 1, shape=2)
    p.require(x <= n, name="capacity")
    p.minimize(tw.sqrt(5 - n))
    for point, expected_constraint in [
        ([0.5, 0, 0], "the integrality of n"),
        ([3, 0, 2], "the bounds of x[1]"),
        ([0, 0, 1], "constraint capacity[1]"),
        ([6, 0, 0], "the domain of the objective"),
        ([1, np.nan, 0], "a finite value of x[0]"),
    ]:
        assert (
            p.build_instance().compute_violation(np.array(point, dtype=float)).constraint
            == expected_constraint
        )


def test_a_false_constant_makes_the_problem_infeasible():
    p = tw.Problem()
    x = p.continuous("x", 0, 1)
    p.require(sum([]) >= 1)
    r = p.solve()
    assert (r.status, r.objective, r.values) == ("infeasible", None, {})
    with pytest.raises(tw.InputError, match="no point to read: the status is infeasible"):
        r[x]


def test_a_problem_read_from_a_file_can_be_extended(tmp_path):
    p = tw.read_nl(write_nl_file(build_convex_model(), tmp_path))
    assert p.solve().objective == pytest.approx(CONVEX_MODEL_OPTIMUM, rel=1e-4)
    extra = p.continuous("extra", 0, 2)
    p.require(p["count"] >= 3 + extra, p["on"] == 1)
    assert p.solve().objective == pytest.approx(CONVEX_MODEL_OPTIMUM + 2, rel=1e-4)
    p.maximize(extra + p["count"])
    assert p.solve().objective == pytest.approx(8)


@pytest.mark.parametrize("size", [2, 3])
def test_softmax_and_logsumexp_can_be_solved(size):
    p = tw.Problem()
    x = p.continuous("x", 1000, 1001, shape=size)
    p.maximize(tw.softmax(x)[0])
    assert p.solve().objective == pytest.approx(np.e / (np.e + size - 1), rel=1e-4)
    p.minimize(tw.logsumexp(x))
    assert p.solve().objective == pytest.approx(1000 + np.log(size), rel=1e-4)


def test_a_long_python_sum():
    p = tw.Problem()
    x = p.continuous("x", 0, 1, shape=5000)
    p.maximize(sum((i % 3 - 1) * x[i] for i in range(5000)))
    assert p.solve().objective == pytest.approx(1666)


def test_the_log_and_the_callback(capsys):
    p, events = tw.Problem(), []
    p.maximize(tw.sin(p.continuous("x", 0, 10)))
    r = p.solve(log=True, progress_callback=events.append)
    assert (events[-1].objective, events[-1].bound) == (r.objective, r.bound)
    assert capsys.readouterr().err.startswith("Maximising over 1 variable (0 integer) with 0 constraints\n")


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda p, x: p.continuous("x"), "already has a variable named 'x'"),
        (lambda p, x: p.continuous(0, 1), "first argument is its name"),
        (lambda p, x: p.continuous("y", 2, 1), "No value of 'y' lies between its bounds 2 and 1"),
        (lambda p, x: p.continuous("y", np.nan), "No value of 'y'"),
        (lambda p, x: p.continuous("y", [1, 2], shape=3), "arrays that fit its shape"),
        (lambda p, x: p.continuous("y", upper=x), "as a constraint"),
        (lambda p, x: p.require(x < 1), "cannot use <"),
        (lambda p, x: p.require(x != 1), "cannot use <"),
        (lambda p, x: p.require(x + 1), "is a comparison"),
        (lambda p, x: p.require("x <= 1"), "is a comparison"),
        (lambda p, x: p.require(0 <= x <= 1), "two comparisons"),
        (lambda p, x: p.require(x <= np.nan), "NaN"),
        (lambda p, x: p.minimize(x), r"shape \(2,\)"),
        (lambda p, x: (p.minimize(x @ [1, np.nan]), p.solve()), "holds a NaN"),
        (lambda p, x: (p.minimize(tw.Problem().binary("z")), p.solve()), "'z' belongs to another problem"),
        (lambda p, x: p.solve(method="global"), "no method 'global'"),
        (lambda p, x: p.solve(timelimit=3), "no option 'timelimit'.*time_limit"),
        (lambda p, x: p.solve(time_limit=-1), "time limit must be"),
        (lambda p, x: p.solve(gap=float("nan")), "gap must be"),
    ],
)
def test_invalid_input_raises_a_specific_error(invalid_call, message):
    p = tw.Problem()
    with pytest.raises(tw.InputError, match=message):
        invalid_call(p, p.continuous("x", shape=2))


def test_constraints_may_share_a_name_through_a_file(tmp_path):
    p = tw.Problem()
    for element in p.continuous("x", 0, 5, shape=np.array([2])):
        p.require(element >= 1, name="cap")
    p.write_nl(tmp_path / "twice.nl")
    assert tw.read_nl(tmp_path / "twice.nl").build_instance().row_names == ["cap", "cap"]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda p: p.continuous("z", 0, np.ma.masked_equal([1, 9999], 9999)), "bounds 0 and nan"),
        (lambda p: p.continuous("z", shape=2.7), "non-negative integers"),
        (lambda p: p.continuous("z", shape=-2), "non-negative integers"),
        (lambda p: (p.binary("x", 2), p.binary("x[0]"), p.solve()), r"Two variables are named 'x\[0\]'"),
    ],
)
def test_invalid_variables_raise_a_specific_error(invalid_call, message):
    with pytest.raises(tw.InputError, match=message):
        invalid_call(tw.Problem())
