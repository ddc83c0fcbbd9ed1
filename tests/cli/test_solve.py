"""`thalweg solve` and `thalweg FILE -AMPL`."""

import json
import signal
import subprocess
import sys

import pytest
from matplotlib.image import imread
from pyomo.opt import ReaderFactory

from tests.minlp.io.samples import (
    CONVEX_MODEL_OPTIMUM,
    build_convex_model,
    build_market_split_model,
    build_nearly_feasible_model,
    build_nonconvex_model,
    encode_as_binary,
    make_minimal_nl_text,
    needs_bonmin,
    write_nl_file,
)
from thalweg.cli.main import main
from thalweg.minlp.io.reader import read_instance
from thalweg.minlp.io.solution import read_solution


def test_prints_the_solution_by_name_with_a_log_and_a_plot(tmp_path, capsys):
    assert (
        main(
            [
                "solve",
                str(write_nl_file(build_nonconvex_model(), tmp_path)),
                "--plot",
                str(tmp_path / "bounds.png"),
            ]
        )
        == 0
    )
    out, log = capsys.readouterr()
    assert out.startswith("optimal, objective -10")
    assert "\nx = 6.28" in out and "\nn = 0\n" in out
    assert "best point" in log
    assert imread(tmp_path / "bounds.png").std() > 0.05


def test_feasibility_tolerance_and_the_printed_violation(tmp_path, capsys):
    arguments = ["solve", str(write_nl_file(build_nearly_feasible_model(), tmp_path)), "--quiet"]
    assert main(arguments) == 0
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("infeasible")
    assert main([*arguments, "--feasibility-tolerance", "1e-2"]) == 0
    assert capsys.readouterr().out.splitlines()[1:] == ["maximum constraint violation: 0.0001", "x = 1"]


def test_json(tmp_path, capsys):
    assert (
        main(
            [
                "solve",
                str(write_nl_file(build_convex_model(), tmp_path)),
                "--json",
                "--quiet",
                "--method",
                "bb",
            ]
        )
        == 0
    )
    out, log = capsys.readouterr()
    result = json.loads(out)
    assert (result["status"], result["method"], result["values"]["count"], log) == ("optimal", "bb", 2, "")
    assert result["bound"] <= result["objective"] == pytest.approx(CONVEX_MODEL_OPTIMUM, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "absent.nl"], "There is no file absent.nl"),
        (["solve", "round.nl"], "line 12: the operator 'round'"),
        (["solve", "fine.nl", "--gap", "-1"], "The gap must be"),
        (["solve", "fine.nl", "--plot", "fine.nl"], "must end in .png"),
        (["solve", "fine.nl", "--plot", "nowhere/a.png"], "does not exist"),
        (["-AMPL"], "problem file is missing"),
        (["round", "-AMPL"], "the operator 'round'"),
        (["fine", "-AMPL", "time_limt=3"], "Did you mean 'time_limit'"),
    ],
)
def test_an_input_error_prints_one_line(arguments, message, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "round.nl").write_text(make_minimal_nl_text("o57 v0 n0"))
    (tmp_path / "fine.nl").write_text(make_minimal_nl_text("v0"))
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert len(list(tmp_path.iterdir())) == 2


def test_ctrl_c_gives_the_best_point_and_bound(tmp_path):
    path = write_nl_file(build_market_split_model(), tmp_path)
    command = [sys.executable, "-m", "thalweg", "solve", path, "--json", "--time-limit", "120"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if "%" in line)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.communicate()[0])
    assert (process.returncode, result["status"], result["limit"]) == (0, "limit", "interrupt")
    assert result["bound"] < result["objective"]


@pytest.mark.parametrize("stub", ["problem", "problem.nl"])
def test_the_sol_file_is_what_pyomo_reads(stub, tmp_path):
    statement = read_instance(write_nl_file(build_convex_model(), tmp_path))
    assert main([str(tmp_path / stub), "-AMPL"]) == 0
    results = ReaderFactory("sol")(str(tmp_path / "problem.sol"))
    assert results.solver.termination_condition == "optimal"
    assert results.solution(0).variable[f"v{statement.column_names.index('count')}"] == {"Value": 2}


@needs_bonmin
@pytest.mark.parametrize("first_line", ["g3 1 1 0", "g3 1 3 0 0.25", "g4 0 1 0 7"])
def test_the_sol_file_repeats_the_options_as_bonmin_does(first_line, tmp_path):
    path = write_nl_file(build_convex_model(), tmp_path)
    path.write_text(first_line + "\n" + path.read_text().partition("\n")[2])
    sol_headers = []
    for solve in (
        lambda: main([str(path), "-AMPL"]),
        lambda: subprocess.run(["bonmin", path, "-AMPL"], cwd=tmp_path, check=True),
    ):
        solve()
        status, point, _ = read_solution(tmp_path / "problem.sol")
        assert (status, read_instance(path).evaluate_objective(point)) == (
            "optimal",
            pytest.approx(CONVEX_MODEL_OPTIMUM, rel=1e-4),
        )
        fields = (tmp_path / "problem.sol").read_text().partition("Options")[2].split()
        # Bonmin writes no duals, so their count and values are left out.
        count_index = int(fields[0]) + (2 if int(fields[2]) != 3 else 0)
        dual_count = int(fields.pop(count_index))
        sol_headers.append(fields[: -3 - len(point) - dual_count])
    assert sol_headers[0] == sol_headers[1]


def test_options_come_from_the_environment_and_then_the_command_line(tmp_path, monkeypatch, capsys):
    path = tmp_path / "wavy.nl"
    path.write_bytes(encode_as_binary(write_nl_file(build_nonconvex_model(), tmp_path).read_text()))
    monkeypatch.setenv("thalweg_options", "bonmin.algorithm B-BB mu_strategy=adaptive")
    for arguments, code in (
        ([], 100),
        (["method=auto", "output_file=a b"], 0),
        (["bonmin.time_limit", "0"], 470),
        (['bonmin.algorithm="B-OA"'], 100),
        (['halt_on_ampl_error="yes"', "time_limit=0"], 470),
    ):
        assert main([str(path), "-AMPL", *arguments]) == 0
        assert path.with_suffix(".sol").read_text().endswith(f"objno 0 {code}\n")
        assert "'mu_strategy' does not apply to Thalweg" in capsys.readouterr().out
