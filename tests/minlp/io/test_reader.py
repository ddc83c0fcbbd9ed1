import contextlib

import numpy as np
import pyomo.environ as pyo
import pyscipopt
import pytest

from tests.minlp.io.samples import (
    CONVEX_MODEL_OPTIMUM,
    build_convex_model,
    encode_as_binary,
    make_minimal_nl_text,
    write_nl_file,
)
from thalweg.minlp.io import reader
from thalweg.minlp.io.reader import read_instance
from thalweg.support.errors import InputError


@pytest.fixture
def text(tmp_path):
    return write_nl_file(build_convex_model(), tmp_path, "source").read_text()


@pytest.fixture
def read_content(tmp_path):
    def read_content(content):
        path = tmp_path / "input.nl"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_instance(path)

    return read_content


def compute_row_values(instance, point):
    values = instance.linear @ point
    for row, body in instance.nonlinear_blocks:
        values[row] += instance.evaluate([body], point)[0]
    return values


def compute_fingerprint(instance):
    point = np.random.default_rng(0).random(instance.column_count)
    parts = (instance.lower, instance.upper, instance.is_integer, instance.row_lower, instance.row_upper)
    values = (
        np.nan_to_num(instance.start),
        compute_row_values(instance, point),
        [instance.evaluate_objective(point)],
    )
    return np.concatenate([*parts, *values]).tolist()


def test_agrees_with_pyomo_on_every_part(tmp_path):
    model = build_convex_model()
    instance = read_instance(path := write_nl_file(model, tmp_path))
    assert "\nV" in path.read_text()
    variables = [model.find_component(name) for name in instance.column_names]
    assert instance.is_integer.tolist() == [v.is_integer() for v in variables]
    assert instance.lower.tolist() == [-np.inf if v.lb is None else v.lb for v in variables]
    assert instance.upper.tolist() == [np.inf if v.ub is None else v.ub for v in variables]
    np.testing.assert_equal(instance.start, np.array([v.value for v in variables], dtype=float))
    point = np.random.default_rng(0).random(len(variables))
    for variable, value in zip(variables, point, strict=True):
        variable.set_value(value, skip_validation=True)
    assert instance.evaluate_objective(point) == pytest.approx(model.cost())
    rows = [model.find_component(name) for name in instance.row_names]
    values = compute_row_values(instance, point)
    assert sorted(values - instance.row_lower) == pytest.approx(
        sorted(row.lslack() if row.name != "tie" else model.free() - model.x[1]() + 4 for row in rows)
    )
    assert (instance.row_upper - values)[instance.row_names.index("ball")] == pytest.approx(
        model.ball.uslack()
    )


FUNCTIONS = [
    "log",
    "log10",
    "sin",
    "cos",
    "tan",
    "sinh",
    "cosh",
    "tanh",
    "asin",
    "acos",
    "atan",
    "exp",
    "sqrt",
    "asinh",
    "acosh",
    "atanh",
]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_that_pyomo_writes(name, tmp_path):
    m = pyo.ConcreteModel()
    m.x = pyo.Var(initialize=1.7 if name == "acosh" else 0.3)
    m.f = pyo.Objective(expr=getattr(pyo, name)(m.x) / abs(m.x - 3) ** m.x, sense=pyo.maximize)
    instance = read_instance(write_nl_file(m, tmp_path))
    assert instance.maximize
    assert instance.evaluate_objective(instance.start) == pytest.approx(m.f())


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("o1 v0 v1", -0.5),
        ("o11 3 v0 v1 n0.5", 0.25),
        ("o12 3 v0 v1 n0.5", 0.75),
        ("o6 v1 v0", 0.5),
        ("o6 v0 v1", 0),
        ("o50 o2 n-4e9 v0", np.arcsinh(-1e9)),
        ("o77 v1", 0.5625),
        ("o76 v0 n0.5", 0.5),
        ("o78 n16 v0", 2),
        ("o0 s3 l4", 7),
        ("o64 3 n1 n-1 n2 n0.5 n10 v1", 2 * 0.5 + 10 * 0.25),
    ],
)
def test_operators_that_only_ampl_writes(expression, value, read_content):
    assert read_content(make_minimal_nl_text(expression)).evaluate_objective(
        np.array([0.25, 0.75])
    ) == pytest.approx(value)


@pytest.mark.parametrize("order", "<>")
def test_binary_gives_the_same_problem(text, read_content, order):
    assert compute_fingerprint(read_content(encode_as_binary(text, order))) == compute_fingerprint(
        read_content(text)
    )


def test_the_binary_sample_is_what_scip_expects(text, tmp_path):
    (tmp_path / "binary.nl").write_bytes(encode_as_binary(text))
    model = pyscipopt.Model()
    model.hideOutput()
    model.readProblem(str(tmp_path / "binary.nl"))
    model.optimize()
    assert model.getObjVal() == pytest.approx(CONVEX_MODEL_OPTIMUM, abs=1e-5)


@pytest.mark.parametrize(
    "resave",
    [
        lambda t: t.replace("\n", "\r\n"),
        lambda t: "\ufeff" + t,
        lambda t: t + "\n\n  ",
        lambda t: t.replace("\n", " \n"),
    ],
)
def test_files_as_editors_save_them(text, read_content, resave):
    assert compute_fingerprint(read_content(resave(text))) == compute_fingerprint(read_content(text))


def test_expression_depth_is_unlimited(read_content):
    assert read_content(make_minimal_nl_text("o16 " * 20_001 + "v0")).evaluate_objective(np.ones(2)) == -1


@pytest.mark.parametrize("encode", [str.encode, encode_as_binary])
def test_every_truncation_is_rejected_with_its_position(text, read_content, encode):
    data = encode(text)
    for size in range(len(data)):
        with pytest.raises(InputError, match=r"input\.nl, (line|byte) \d+: .*(truncated|not an \.nl)"):
            read_content(data[:size])


@pytest.mark.parametrize("encode", [str.encode, encode_as_binary])
def test_fuzzed_files_are_read_or_rejected(text, read_content, encode):
    rng = np.random.default_rng(0)
    clean = encode("".join(line.split("#")[0].rstrip() + "\n" for line in text.splitlines()))
    pieces = [
        b"",
        b"\n",
        b"-",
        b"0",
        b"7",
        b"99999999999999999999",
        b"nan",
        b"inf",
        b"1e999",
        b"o54\n",
        b"o64\n",
    ]
    pieces += [
        b"\xff\xff\xff\x7f",
        b"\0",
        b"\xe9",
        b" ",
        b"S0 1 a\n",
        b"F",
        b"V",
        b"v8\n",
        b"k",
        b"x",
        b"\xff" * 8,
    ]
    accepted_count = 0
    for _ in range(1200):
        data = bytearray(clean)
        for _ in range(rng.integers(1, 4)):
            offset, source_offset = rng.integers(len(data), size=2)
            piece = (
                pieces[rng.integers(len(pieces))]
                if rng.random() < 0.7
                else data[source_offset : source_offset + rng.integers(12)]
            )
            data[offset : offset + rng.integers(3)] = piece
        with contextlib.suppress(InputError):
            instance = read_content(bytes(data))
            assert instance.compute_violation(np.zeros(instance.column_count)).scaled >= 0
            assert not np.isnan([*instance.lower, *instance.row_upper, *instance.linear.data]).any()
            accepted_count += 1
    assert 25 < accepted_count < 1000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_minimal_nl_text("o0 v0 o57 v1 n0"), r"line 14: the operator 'round' \(o57\) is not supported"),
        (make_minimal_nl_text("o74 2 v0 v1"), r"line 12: the operator 'alldiff' \(o74\)"),
        (make_minimal_nl_text("o99 v0"), "line 12: there is no operator o99"),
        (make_minimal_nl_text("v2"), "line 12: there is no variable 2"),
        (make_minimal_nl_text("o0 v0 nnan"), "line 14: an expression contains the constant nan"),
        (make_minimal_nl_text("o0 v0 n1,5"), "line 14: expected a number, not '1,5'"),
        (
            make_minimal_nl_text("v0", "F0 1 -1 gsl_sf_gamma\n").replace("\nv0", "\nf0 1\nv0"),
            "the objective, line 13: the imported function 'gsl_sf_gamma'",
        ),
        (make_minimal_nl_text("v0", "S0 2 sosno\n0 -1\n1 -1\n"), "SOS2 .* is ambiguous"),
        (make_minimal_nl_text("v0", "O0 0\nv1\n"), "line 13: the section O0 occurs twice"),
        (
            make_minimal_nl_text("v0").replace(" 2 0 1", " 2000000000 0 1"),
            "line 2: 2,000,000,000 variables .* cannot fit",
        ),
        ("var x >= 0;\n", "line 1: this is not an .nl file"),
    ],
)
def test_errors_name_the_cause_and_the_line(content, message, read_content):
    with pytest.raises(InputError, match=message):
        read_content(content)


def test_hints_are_skipped(read_content):
    hints = "S0 1 priority\n0 5\nS4 1 scaling_factor\n1 0.5\nd0\n"
    assert read_content(make_minimal_nl_text("v1", hints)).evaluate_objective(np.array([0, 0.5])) == 0.5


def test_an_oversized_file_is_refused_unread(tmp_path):
    with (tmp_path / "big.nl").open("wb") as file:
        file.truncate(reader.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="larger than 128 MB"):
        read_instance(tmp_path / "big.nl")


@pytest.mark.parametrize(("expression", "line"), [("o16 " * 101 + "v0", 112), ("o54 200 " + "v0 " * 200, 13)])
def test_too_many_operations_are_refused(expression, line, read_content, monkeypatch):
    monkeypatch.setattr(reader, "MAX_EXPRESSION_NODES", 100)
    with pytest.raises(InputError, match=f"line {line}: the file has more than 100 nonlinear operations"):
        read_content(make_minimal_nl_text(expression))


def test_a_stale_list_of_names_is_refused(read_content, tmp_path):
    (tmp_path / "input.col").write_text("only\n")
    with pytest.raises(InputError, match=r"input\.col does not contain the 2 distinct names"):
        read_content(make_minimal_nl_text("v0"))


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("o79 v0", 1 / (1 + np.exp(2.5))),
        ("o80 v0 n1.5", -(2.5**1.5)),
        ("o80 v0 n0.5", -(2.5**0.5)),
        ("o80 v0 v1", -(2.5**2)),
        ("o0 o13 v0 o2 n10 o14 v0", -23),
        ("o4 v0 v1", -0.5),
        ("o55 v0 v1", -1),
        ("o35 o21 o22 v0 v1 o34 o24 v1 n3 n7 n8", 7),
        ("o59 4 o23 v1 n2 o28 v0 v1 o29 v1 v0 o30 v0 v0", 2),
        ("o35 o73 o70 2 o22 v0 n0 o22 v1 n0 o71 2 o22 v0 n0 o22 v1 n0 n7 n8", 8),
    ],
)
def test_logistic_signpow_rounding_and_logic_have_ampls_values(expression, expected, read_content):
    instance = read_content(make_minimal_nl_text(expression))
    assert instance.evaluate_objective(np.array([-2.5, 2.0])) == pytest.approx(expected)
