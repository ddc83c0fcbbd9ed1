import subprocess

import pytest

from tests.minlp.io.samples import needs_bonmin
from thalweg.minlp.core.options import SolveOptions
from thalweg.minlp.io.keywords import parse_keywords, split_arguments, split_option_string
from thalweg.support.errors import InputError


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", SolveOptions()),
        ("time_limit=5 gap = 0.01 method 'oa'", SolveOptions(5, 0.01, method="oa")),
        (
            "bonmin.time_limit 5 bonmin.allowable_fraction_gap=0.1 bonmin.algorithm=B-BB",
            SolveOptions(5, 0.1, method="bb"),
        ),
        (
            "couenne.allowable_gap=0.5 Node_Limit=7 algorithm=b-hyb",
            SolveOptions(absolute_gap=0.5, node_limit=7, method="oa"),
        ),
        ("feasibility_tolerance=1e-8", SolveOptions(feasibility_tolerance=1e-8)),
        ("maxtime=1 max_cpu_time=2 seed=3", SolveOptions(2, seed=3)),
    ],
)
def test_aliases_and_separators(text, expected):
    assert parse_keywords(split_option_string(text)) == (expected, False, [])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_limt=5", "Did you mean 'time_limit'"),
        ("gap=tiny", "requires a number"),
        ("gap", "requires a number"),
        ("method=best", "Unknown method 'best'"),
        ("time_limit=-1", "zero or more"),
    ],
)
def test_invalid_options(text, message):
    with pytest.raises(InputError, match=message):
        parse_keywords(split_option_string(text))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (['bonmin.algorithm="B-OA"'], [("bonmin.algorithm", "B-OA")]),
        (['halt="yes"', "time_limit=0"], [("halt", "yes"), ("time_limit", "0")]),
        (["file=a b=c", "gap=1"], [("file", "a b=c"), ("gap", "1")]),
        (["file=it's", 'note="say ""hi"""', "gap=1"], [("file", "it's"), ("note", 'say "hi"'), ("gap", "1")]),
        (["flag", "file=", 'note=""', "gap=1"], [("flag", ""), ("file", ""), ("note", ""), ("gap", "1")]),
        (["a", "1", "b", "=", "2", "c=", "3", "d", "=4", "e 5"], list(zip("abcde", "12345", strict=True))),
    ],
)
def test_each_argument_is_split_once(arguments, expected):
    assert list(split_arguments(arguments)) == expected


@pytest.mark.parametrize(
    ("text", "expected_value"),
    [
        ('file="a b=c"', "a b=c"),
        ("file 'a b=c'", "a b=c"),
        ("file = 'it''s here'", "it's here"),
        ("file=it's", "it's"),
        ('file=""', ""),
        ("file=", ""),
        ("file", ""),
    ],
)
@pytest.mark.parametrize("suffix", ["time_limit=0 note=o'clock", "time_limit = 0 note o'clock"])
def test_no_value_in_the_environment_variable_consumes_the_next_option(text, expected_value, suffix):
    expected = [("file", expected_value), ("time_limit", "0"), ("note", "o'clock")]
    assert list(split_option_string(f"{text} {suffix}")) == expected


def test_another_solvers_tolerance_is_not_a_misspelling():
    options, _, notices = parse_keywords([("dual_feasibility_tolerance", 1)])
    assert (options, len(notices)) == (SolveOptions(), 1)


@needs_bonmin
def test_every_option_of_bonmin_is_used_or_reported():
    listing = subprocess.run(["bonmin", "-="], capture_output=True, text=True, check=True).stdout
    names = [
        line.split()[0]
        for line in listing.splitlines()
        if line and not line.startswith((" ", "bonmin.algorithm"))
    ]
    assert len(names) > 100
    used = {name for name in names if not parse_keywords([(name, "1")]).notices}
    assert {
        "bonmin.time_limit",
        "bonmin.allowable_fraction_gap",
        "bonmin.allowable_gap",
        "bonmin.node_limit",
    } <= used
    assert len(used) < 15
