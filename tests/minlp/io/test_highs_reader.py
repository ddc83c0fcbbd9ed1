"""The .lp and .mps readers, against SCIP's."""

import gzip
import json

import pyscipopt
import pytest

import thalweg as tw
from thalweg.cli.main import main
from thalweg.support.errors import InputError

LP_TEXT = """\\ A non-convex objective with a constant
Maximize
 profit: 3 x + 2 n - 4 s + 1.5 b + [ 2 x^2 - 3 x * n ] / 2 + 7
Subject To
 capacity: x + 2 n + b <= 8.5
 supply: x - s <= 1.25
Bounds
 -1 <= x <= 4
 n <= 3
 3 <= s <= 6
General
 n
Binary
 b
Semi-continuous
 s
End
"""
MPS_TEXT = """NAME blend
ROWS
 N cost
 G demand
 E balance
COLUMNS
 MARKER 'MARKER' 'INTORG'
 n cost 3 demand 2
 MARKER 'MARKER' 'INTEND'
 x cost 2.5 demand 1
 x balance 1
 y cost -1 balance -2
RHS
 rhs demand 7.5 balance 1
 rhs cost -4
RANGES
 range balance 2
BOUNDS
 UP bound n 3
 UP bound y 0.1
ENDATA
"""
TEXTS = {"lp": LP_TEXT, "mps": MPS_TEXT}


@pytest.mark.parametrize("suffix", TEXTS)
def test_the_optimum_matches_scip_however_the_file_is_saved(suffix, tmp_path, capsys):
    (path := tmp_path / f"plain.{suffix}").write_text(TEXTS[suffix])
    scip = pyscipopt.Model()
    scip.hideOutput()
    scip.readProblem(str(path))
    scip.optimize()
    expected = pytest.approx(scip.getObjVal(), rel=1e-4)
    assert main(["solve", str(path), "--json", "-q"]) == 0
    assert json.loads(capsys.readouterr().out)["objective"] == expected
    windows_bytes = TEXTS[suffix].replace("\n", "\r\n").encode("utf-8-sig")
    (path := tmp_path / f"SAVED.{suffix.upper()}.gz").write_bytes(gzip.compress(windows_bytes))
    assert tw.read_problem(path).solve().objective == expected


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("lp", LP_TEXT.partition("General")[0], "no line 'END'"),
        ("lp", LP_TEXT.replace("x - s", "[ x * s ]"), "(?i)quadratic"),
        ("lp", LP_TEXT.replace("End", "SOS\n s1: S1:: x:1 n:2\nEnd"), "SOS"),
        ("lp", "End\n", "no variables"),
        ("mps", MPS_TEXT.replace("x balance", "x balanse"), "balanse"),
        ("mps", MPS_TEXT.replace("2.5", "2,5"), "2,5"),
        ("mps.gz", MPS_TEXT, "gzip"),
    ],
)
def test_a_file_that_would_be_misread_is_rejected(suffix, text, message, tmp_path):
    (path := tmp_path / f"problem.{suffix}").write_text(text)
    with pytest.raises(InputError, match=message):
        tw.read_problem(path)
