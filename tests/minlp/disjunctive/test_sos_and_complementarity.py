"""Special ordered sets and complementarity, against enumeration and Pyomo's other formulations."""

import numpy as np
import pyomo.environ as pyo
import pytest
from pyomo.core.base.piecewise import PWRepn
from pyomo.mpec import Complementarity, complements

import thalweg as tw
import thalweg.minlp.pyomo_plugin
from tests.minlp.io.samples import make_minimal_nl_text
from thalweg.support.errors import InputError

TARGET = np.array([3.0, -1.0, 0.5, -2.5, 2.0])


def solve_pyomo(model):
    results = pyo.SolverFactory("thalweg").solve(model)
    assert results.solver.termination_condition == "optimal"
    return pyo.value(model.cost)


@pytest.mark.parametrize("bound", [4, 1e9, np.inf])
@pytest.mark.parametrize("kind", [1, 2])
def test_the_best_window_is_selected_with_and_without_bounds(kind, bound):
    p = tw.Problem()
    x = p.continuous("x", -bound, bound, shape=5)
    p.require_sos(x, kind=kind)
    p.minimize(((x - TARGET) ** 2).sum())
    result = p.solve()
    expected = (TARGET**2).sum() - np.convolve(TARGET**2, np.ones(kind), "valid").max()
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected, rel=1e-4))
    assert np.flatnonzero(abs(result[x]) > 1e-12).tolist() == ([0] if kind == 1 else [3, 4])


def test_members_without_bounds_may_be_huge_or_unbounded():
    p = tw.Problem()
    x, y = p.continuous("x", 0), p.continuous("y", 0)
    p.require_sos([x, y])
    p.require(x - y <= 1, y - x <= 1e9)
    p.maximize(x + y)  # unbounded without the set
    result = p.solve()
    assert (result.status, result.objective) == ("optimal", pytest.approx(1e9))
    unbounded = tw.Problem()
    z = unbounded.continuous("z", 0, shape=2)
    unbounded.require_sos(z)
    unbounded.maximize(z.sum())
    assert unbounded.solve().status == "unbounded"


def test_a_matrix_gives_a_set_per_row_and_survives_a_round_trip(tmp_path):
    p = tw.Problem()
    x = p.continuous("x", 0, 1, shape=(2, 3))
    p.require_sos(x, name="choice")
    p.maximize((x * np.array([[1, 5, 2], [7, 3, 4]])).sum())
    assert (
        p.build_instance().compute_violation(np.array([1.0, 0, 0, 1, 1, 0])).constraint
        == "the special ordered set choice[1]"
    )
    p.write_nl(tmp_path / "sos.nl")
    assert p.solve().objective == tw.read_nl(tmp_path / "sos.nl").solve().objective == 12


def test_invalid_sets_are_rejected():
    p = tw.Problem()
    x = p.continuous("x", 0, 1, shape=3)
    for members, kind, message in (x, 3, "kind must"), (x + 1, 1, "'add'"), (x[0], 1, "not a scalar"):
        with pytest.raises(InputError, match=message):
            p.require_sos(members, kind)
    p.require_sos([x[0], x[1], x[0]])
    with pytest.raises(InputError, match="a variable twice"):
        p.solve()


# Pyomo has deprecated the two BIGM forms, whose constraints admit wrong values with any solver.
@pytest.mark.parametrize("representation", [form for form in PWRepn if "BIGM" not in form.value])
def test_every_representation_of_piecewise_gives_the_same_optimum(representation):
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(0.5, 4)), pyo.Var()
    m.cost = pyo.Objective(expr=m.y + (m.x - 2.9) ** 2)
    m.curve = pyo.Piecewise(
        m.y,
        m.x,
        pw_pts=[0, 1, 2, 3, 4],
        f_rule=[0, 3, 1, 4, 2],
        pw_constr_type="EQ",
        pw_repn=representation.value,
    )
    assert solve_pyomo(m) == pytest.approx(1.81, rel=1e-4)


def build_mpec(seed):
    a, b, c, d = np.random.default_rng(seed).uniform(-2, 2, 4).tolist()
    m = pyo.ConcreteModel()
    m.x, m.y, m.z, m.w = (pyo.Var(bounds=(-5, 5)) for _ in range(4))
    m.cost = pyo.Objective(expr=(m.x - a) ** 2 + (m.y - b) ** 2 + (m.z - c) ** 2 + (m.w - d) ** 2)
    m.first = Complementarity(expr=complements(m.x + 0.3 * m.y**2 >= 0, m.y - m.z >= 0))
    m.second = Complementarity(expr=complements(m.z + m.x <= 1, 2 * m.w <= 0.5))
    return m


@pytest.mark.parametrize("seed", range(3))
def test_complementarity_matches_pyomos_nonlinear_formulation(seed):
    objectives = []
    for transformation in "mpec.nl", "mpec.simple_nonlinear":
        pyo.TransformationFactory(transformation).apply_to(model := build_mpec(seed))
        objectives.append(solve_pyomo(model))
    assert objectives[0] == pytest.approx(objectives[1], rel=2e-4, abs=1e-5)


def test_pyomos_if_and_ceil_are_solved():
    m = pyo.ConcreteModel()
    m.x, m.y = pyo.Var(bounds=(0, 4)), pyo.Var()
    m.link = pyo.Constraint(
        expr=m.y == pyo.ceil(m.x) + pyo.Expr_if(pyo.inequality(2.5, m.x, 3.5, strict=True), -2, 0)
    )
    m.cost = pyo.Objective(expr=m.y + (m.x - 2) ** 2)
    assert solve_pyomo(m) == pytest.approx(1.25, rel=1e-4)
    assert m.link.body() == pytest.approx(0, abs=1e-9)


def test_a_conflict_names_a_set():
    p = tw.Problem()
    x = p.continuous("x", shape=3)
    p.require(x[2] <= 5, name="unrelated")
    p.require(x[:2] >= 1, name="minimum")
    p.require_sos(x, name="choice")
    assert p.find_conflict() == ["minimum[0]", "minimum[1]", "choice"]


@pytest.mark.parametrize("constant, expected", [(0.5, 0.0), (-0.25, 0.25), (-3, 1.0)])
def test_a_row_complements_a_variable_with_two_bounds(constant, expected, tmp_path):
    text = make_minimal_nl_text("v1", f"C0\no0\nv0\nn{constant}\nr\n5 3 1\n").replace(" 2 0 1", " 2 1 1", 1)
    (tmp_path / "box.nl").write_text(text)
    result = tw.read_nl(tmp_path / "box.nl").solve()
    assert (result.status, result["x0"]) == ("optimal", pytest.approx(expected))
    assert not result.instance.is_feasible(np.array([0.6, 0.0]))
