"""AMPL solver options: `name=value` keywords, under Thalweg's names or those of Bonmin and Couenne."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from difflib import get_close_matches
from typing import Any, NamedTuple

from thalweg.minlp.core.options import METHODS, SolveOptions
from thalweg.support.errors import InputError

_ALIASES = {
    "time_limit": ("timelimit", "timelim", "maxtime", "max_cpu_time", "max_wall_time"),
    "gap": ("allowable_fraction_gap", "mipgap", "epsr"),
    "absolute_gap": ("allowable_gap", "epsa"),
    "feasibility_tolerance": (),
    "method": ("algorithm",),
    "node_limit": ("nodelimit",),
    "node_memory": (),
    "seed": ("random_generator_seed",),
    "threads": (),
    "cutoff": ("art_cutoff",),
    "solution_limit": ("sollimit",),
    "pool_size": (),
    "log_level": ("outlev", "bb_log_level"),
}
_DESCRIPTIONS = {
    "time_limit": "seconds of wall time; no limit by default",
    "gap": f"relative gap at which a point is optimal; default {SolveOptions.gap:g}",
    "absolute_gap": f"absolute gap at which a point is optimal; default {SolveOptions.absolute_gap:g}",
    "feasibility_tolerance": f"largest scaled violation; default {SolveOptions.feasibility_tolerance:g}",
    "method": f"one of {', '.join(METHODS)}, or a Bonmin algorithm such as B-OA; default auto",
    "node_limit": "maximum number of nodes; no limit by default",
    "node_memory": f"megabytes for open nodes; default {SolveOptions.node_memory:g}",
    "seed": "random seed; default 0",
    "threads": "maximum number of search threads; by default the available cores",
    "cutoff": "points with a worse objective are ignored",
    "solution_limit": "stop after this many successively better points",
    "pool_size": f"number of distinct points to keep; default {SolveOptions.pool_size}",
    "log_level": "0 is silent; default 1",
}
_FIELD_BY_KEYWORD = {keyword: field for field, aliases in _ALIASES.items() for keyword in (field, *aliases)}
_BONMIN_METHODS = {"b-bb": "bb", "b-oa": "oa", "b-qg": "oa", "b-hyb": "oa", "b-ecp": "oa", "b-ifp": "bb"}
_SOLVER_PREFIXES = ("thalweg.", "bonmin.", "couenne.")
_MIN_TYPO_SIMILARITY = 0.85
_MAX_SEED = 2**31 - 1

# A quoted value, optionally after `name=`, or else a run of non-space characters.
_TOKEN = re.compile(r"""(?:[^\s="']*=)?(?:(?:"[^"]*")+|(?:'[^']*')+)|\S+""")
_ASSIGNMENT = re.compile(r"""[^="']+=""")


class ParsedKeywords(NamedTuple):
    options: SolveOptions
    quiet: bool
    notices: list[str]
    """One sentence for each keyword that was ignored."""


def format_keyword_help() -> str:
    """Return one line for each keyword, with its aliases, as AMPL solvers print for `-=`."""
    return "\n".join(
        f"{name:<22} {_DESCRIPTIONS[name]}" + (f" (also {', '.join(aliases)})" if aliases else "")
        for name, aliases in sorted(_ALIASES.items())
    )


def split_option_string(text: str) -> Iterator[tuple[str, str]]:
    """Yield the (name, value) pairs in `text`, where whitespace outside quotes separates the arguments."""
    return split_arguments(_TOKEN.findall(text))


def split_arguments(arguments: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield the (name, value) pairs in command-line `arguments`.

    Each argument is split once, at its first `=`. A value may also follow as a separate argument
    (`name value`, `name = value`), but an argument that starts another assignment is never taken as one.
    """
    pending = deque(argument for argument in arguments if argument.strip())

    def is_value_next() -> bool:
        is_name_next = len(pending) > 1 and pending[1].startswith("=")
        return bool(pending) and not is_name_next and not _ASSIGNMENT.match(pending[0])

    while pending:
        name, separator, value = pending.popleft().partition("=")
        if not separator and len(tokens := _TOKEN.findall(name)) > 1:  # "name value" in one argument
            yield from split_arguments(tokens)
            continue
        if not separator and pending and pending[0].startswith("="):
            value = pending.popleft()[1:]
        if not value and is_value_next():
            value = pending.popleft()
        yield name.strip(), _unquote_value(value.strip())


def _unquote_value(value: str) -> str:
    """Remove enclosing quotes, which JuMP passes literally. Inside them, a doubled quote stands for one."""
    quote = value[:1]
    is_quoted = len(value) > 1 and quote in "\"'" and value.endswith(quote)
    return value[1:-1].replace(2 * quote, quote) if is_quoted else value


def parse_keywords(keywords: Iterable[tuple[str, Any]]) -> ParsedKeywords:
    """Convert (name, value) `keywords` to solver options. A later keyword overrides an earlier one.

    A probable misspelling of a known name is an error. The hundreds of other names tune Bonmin, Couenne or
    Ipopt, so they are reported and ignored.
    """
    fields: dict[str, Any] = {}
    ignored_names: dict[str, None] = {}
    for raw_name, value in keywords:
        name = raw_name.lower()
        for prefix in _SOLVER_PREFIXES:
            name = name.removeprefix(prefix)
        if field := _FIELD_BY_KEYWORD.get(name):
            fields[field] = _parse_method(value) if field == "method" else _parse_number(raw_name, value)
        elif suggestions := _find_similar_keywords(name):
            raise InputError(f"Unknown option {raw_name!r}. Did you mean {suggestions[0]!r}?")
        else:
            ignored_names[raw_name] = None
    quiet = fields.pop("log_level", 1) == 0
    if "seed" in fields:
        fields["seed"] = int(min(abs(fields["seed"]), _MAX_SEED))
    for name in fields.keys() & {"threads", "solution_limit", "pool_size"}:
        if fields[name] == 0 and name != "pool_size":  # other solvers' value for automatic, or no limit
            del fields[name]
        elif fields[name].is_integer():
            fields[name] = int(fields[name])
    notices = [f"The option {name!r} does not apply to Thalweg and is ignored." for name in ignored_names]
    return ParsedKeywords(SolveOptions(**fields), quiet, notices)


def _find_similar_keywords(name: str) -> Sequence[str]:
    # Other solvers have many valid options that differ from one of these two by a prefix only.
    if name.endswith(("_level", "_feasibility_tolerance")):
        return ()
    return get_close_matches(name, _FIELD_BY_KEYWORD, n=1, cutoff=_MIN_TYPO_SIMILARITY)


def _parse_method(value: Any) -> str:
    name = str(value).lower()
    if name not in (*METHODS, *_BONMIN_METHODS):
        raise InputError(
            f"Unknown method {value!r}. Choose {', '.join(METHODS)}, or a Bonmin algorithm such as B-OA."
        )
    return _BONMIN_METHODS.get(name, name)


def _parse_number(name: str, value: Any) -> float:
    with suppress(TypeError, ValueError):
        if not math.isnan(number := float(value)):
            return number
    raise InputError(f"The option {name} requires a number, as in {name}=10, not {value!r}.")
