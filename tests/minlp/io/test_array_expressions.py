"""The array reader and the array lowering, against Pyomo's evaluation and their scalar counterparts."""

import numpy as np
import pyomo.environ as pyo
import pytest

import thalweg as tw
from thalweg.minlp.core.deadline import Deadline
from thalweg.minlp.io import array_expressions
from thalweg.minlp.local import array_lowering

SIZE = 60


@pytest.fixture(autouse=True)
def lower_size_thresholds(monkeypatch):
    monkeypatch.setattr(array_expressions, "MIN_COLUMN_COUNT", 1)
    monkeypatch.setattr(array_expressions, "_MIN_MEAN_GROUP_SIZE", 1)
    monkeypatch.setattr(array_lowering, "_MIN_MEAN_NODE_SIZE", 1)


def build_random_model(seed):
    """Each `y` equals a random smooth expression in `x`, so the model is feasible."""
    rng, m = np.random.default_rng(seed), pyo.ConcreteModel()
    m.x, m.y = pyo.Var(range(SIZE), bounds=(0.5, 1.5), initialize=1), pyo.Var(range(SIZE), initialize=0)
    formulas = [
        lambda a, b: a * b,
        lambda a, b: a * a,
        lambda a, b: a / (1 + b**2),
        lambda a, b: pyo.sin(a) - 0.3 * b**3,
        lambda a, b: pyo.sqrt(2 + pyo.cos(a)) + pyo.tanh(b) + a * b + 1,
        lambda a, b: -pyo.log(1 + pyo.exp(a - b)),
    ]

    def build_expression(depth):
        if not depth:
            return m.x[int(rng.integers(SIZE))]
        return formulas[rng.integers(len(formulas))](*(build_expression(rng.integers(depth)) for _ in "ab"))

    m.definitions = pyo.Constraint(range(SIZE), rule=lambda m, row: m.y[row] == build_expression(row % 3))
    m.gain = pyo.Objective(
        expr=-sum(0.01 * m.y[k] ** 2 + (m.x[k] - 0.6) ** 2 for k in m.x), sense=pyo.maximize
    )
    return m


def write_model(model, directory, has_names=True):
    path = directory / "model.nl"
    model.write(str(path), io_options={"symbolic_solver_labels": has_names})
    return path


@pytest.mark.parametrize("seed", range(3))
def test_arrays_give_the_scalar_solution_and_pyomos_values(seed, tmp_path, monkeypatch):
    model = build_random_model(seed)
    path = write_model(model, tmp_path)
    problem = tw.read_nl(path)
    problem.require(problem["x[3]"] >= 0.9, name="added")
    result = problem.solve(method="local")
    assert len(result.instance.first_columns) == 1 and array_lowering.lower_arrays(
        result.instance, Deadline()
    )
    for name, value in result.values.items():
        model.find_component(name).set_value(value)
    assert result.objective == pytest.approx(model.gain(), rel=1e-9)
    assert [row.slack() for row in model.definitions.values()] == pytest.approx([0] * SIZE, abs=1e-6)

    monkeypatch.undo()
    problem = tw.read_nl(path)
    problem.require(problem["x[3]"] >= 0.9, name="added")
    expected = problem.solve(method="local")
    assert len(expected.instance.first_columns) > 1
    assert result.point == pytest.approx(expected.point, abs=1e-6)
    for values, expected_values in zip(result.multipliers, expected.multipliers, strict=True):
        assert values == pytest.approx(expected_values, abs=1e-6)


def test_an_array_problem_is_written_back_and_proved(tmp_path):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(range(SIZE), bounds=(0, 9))
    m.limit = pyo.Constraint(range(SIZE), rule=lambda m, k: pyo.exp(m.x[k]) <= 2)
    m.cost = pyo.Objective(expr=sum((x - 1) ** 2 for x in m.x.values()))
    problem = tw.read_nl(write_model(m, tmp_path, has_names=False))
    problem.write_nl(tmp_path / "copy.nl")
    for result in problem.solve(), tw.read_nl(tmp_path / "copy.nl").solve():
        assert (result.status, result.objective) == ("optimal", pytest.approx(SIZE * (1 - np.log(2)) ** 2))


def test_damaged_files_get_the_scalar_readers_verdict(tmp_path, monkeypatch):
    path = write_model(build_random_model(0), tmp_path, has_names=False)
    lines, rng = path.read_text().splitlines(keepends=True), np.random.default_rng(0)

    def read_outcome(min_column_count):
        monkeypatch.setattr(array_expressions, "MIN_COLUMN_COUNT", min_column_count)
        try:
            instance = tw.read_nl(path).build_instance()
        except tw.InputError as error:
            return str(error)
        point = np.linspace(0.5, 1.5, instance.column_count)
        return f"{instance.evaluate_objective(point):.9g} {instance.compute_violation(point).absolute:.9g}"

    for token in 3 * [
        "",
        "o2\n",
        "o54\n",
        "v1\n",
        "v999\n",
        "v1.5\n",
        "nnan\n",
        "n\n",
        "3\n",
        "C0\n",
        "o99\n",
    ]:
        index = rng.integers(10, len(lines) // 2)
        path.write_text("".join([*lines[:index], token, *lines[index + 1 :]]))
        assert read_outcome(1) == read_outcome(10**9)
